"""The reply of Triton's statistics extension."""

from pydantic import BaseModel, Field


class Duration(BaseModel):
    count: int = 0
    ns: int = Field(0, description="Of all of them together.")


class ComputeDurations(BaseModel):
    compute_input: Duration = Field(default_factory=Duration, description="Decoding the request.")
    compute_infer: Duration = Field(default_factory=Duration, description="The run's `device_ms`.")
    compute_output: Duration = Field(default_factory=Duration, description="Encoding the reply.")


class RequestDurations(ComputeDurations):
    success: Duration = Field(default_factory=Duration)
    fail: Duration = Field(default_factory=Duration)
    queue: Duration = Field(default_factory=Duration, description="Waiting for a batch, for memory and for a worker.")
    cache_hit: Duration = Field(default_factory=Duration, description="There is no cache of replies.")
    cache_miss: Duration = Field(default_factory=Duration)


class BatchDurations(ComputeDurations):
    batch_size: int


class VersionStatistics(BaseModel):
    name: str
    version: str
    last_inference: int = Field(0, description="In milliseconds since 1970.")
    inference_count: int = Field(0, description="The rows of the requests that succeeded.")
    execution_count: int = Field(0, description="The runs that answered them.")
    inference_stats: RequestDurations = Field(default_factory=RequestDurations)
    batch_stats: list[BatchDurations] = []


class StatisticsReply(BaseModel):
    model_stats: list[VersionStatistics]
