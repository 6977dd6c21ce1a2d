"""What several ops share: storage formats and post-ops."""
