"""Evaluation results as JSON, HTML, terminal text and a model card."""
