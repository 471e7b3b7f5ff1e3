"""Pictures of nets, as SVG."""
