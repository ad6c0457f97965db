"""All that knows a file format. Times leave here as seconds from a video's first frame."""
