"""What HTTP and gRPC have in common, between the network and the service."""

from app.api.access_log import AccessLog
from app.api.admission import Admission
from app.api.auth import Keys, denied_to_all
from app.api.example_model import ExampleModel
from app.api.protocol import InferenceProtocol
from app.api.routes.health import Readiness
from app.api.routes.metrics import Metrics
from app.service.runs import Service
from app.serving.manager import Models
from app.settings import Settings


class Front:
    """One server's keys, slots, memory budget, log and metrics, and its models behind the inference protocol."""

    def __init__(self, settings: Settings, service: Service) -> None:
        devices = service.devices
        self.settings, self.budget = settings, devices.budget
        self.models, self.admission = Models(service, settings), Admission(settings)
        self.example = ExampleModel(service, settings, self.models)
        self.protocol = InferenceProtocol(service, self.models, self.example)
        self.readiness = Readiness(devices, self.models, self.admission)
        self.metrics = Metrics(devices, self.admission, self.models, settings)
        self.log = AccessLog(settings, self.metrics)
        self.keys = Keys(settings, denied_to_all(settings, devices))
