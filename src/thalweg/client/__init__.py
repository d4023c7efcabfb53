from thalweg.client.client import Client
from thalweg.client.handles import Job, Model

__all__ = ["Client", "Job", "Model"]
