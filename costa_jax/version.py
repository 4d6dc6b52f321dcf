"""The one place that holds the version, so that a checkout runs without being installed."""

VERSION = "0.1.0"
