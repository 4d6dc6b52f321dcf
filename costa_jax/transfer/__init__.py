"""Transfer: a trained run goes on learning one task, by adapting, recording and training again."""
