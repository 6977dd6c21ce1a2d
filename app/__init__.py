"""The Fencepost service. Its public interface is HTTP and the command line, not these modules."""
