"""What several ops share: storage, indices, the epilogue, tiled products, sums and copies."""
