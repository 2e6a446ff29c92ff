"""The data types that the stages of the pipeline exchange."""
