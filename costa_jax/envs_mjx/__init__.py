"""The safe environments: task rules as pure functions, over two physics back ends."""
