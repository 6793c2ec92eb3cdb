"""What an account can choose from: its applications, and the supported images."""

from dataclasses import dataclass
from operator import attrgetter

from ..model.account import Application
from ..model.index import Index
from ..specs.base import Choice
from ..specs.machine import ImageReference
from .call import Call, Operation, Reply
from .filters import EQUALITY, Property, one_of, text
from .view import PAGE, View, attribute


class OsType(Choice):
    LINUX = "linux"
    WINDOWS = "windows"


class Verification(Choice):
    VERIFIED = "verified"
    UNVERIFIED = "unverified"


@dataclass
class Image:
    id: str  # Publisher, offer and SKU.
    agent: str
    verification: Verification = Verification.VERIFIED

    @property
    def reference(self) -> ImageReference:
        publisher, offer, sku = self.id.split("/")
        return ImageReference(publisher, offer, sku)

    @property
    def os_type(self) -> OsType:
        return OsType.WINDOWS if "windows" in self.agent else OsType.LINUX


def _images() -> Index[Image]:
    index = Index[Image]("image")
    for image in (
        Image("almalinux/almalinux/9-gen2", "batch.node.el 9", Verification.UNVERIFIED),
        Image("canonical/0001-com-ubuntu-server-jammy/22_04-lts", "batch.node.ubuntu 22.04"),
        Image("canonical/ubuntu-24_04-lts/server", "batch.node.ubuntu 24.04"),
        Image("microsoftwindowsserver/windowsserver/2019-datacenter", "batch.node.windows amd64"),
        Image("microsoftwindowsserver/windowsserver/2022-datacenter", "batch.node.windows amd64"),
    ):
        index.add(image.id, image)
    return index


IMAGES = View[Image](
    "supportedimages",
    {
        "imageReference": attribute("reference"),
        "verificationType": attribute("verification"),
        "nodeAgentSKUId": attribute("agent"),
        "osType": attribute("os_type"),
    },
    {
        "osType": Property(one_of(OsType), EQUALITY, attrgetter("os_type")),
        "verificationType": Property(one_of(Verification), EQUALITY, attrgetter("verification")),
        "nodeAgentSKUId": Property(text, EQUALITY, attrgetter("agent")),
    },
)
_FIELDS = {"id": attribute("id"), "versions": attribute("versions"), "displayName": attribute("display_name")}
APPLICATION = View[Application]("getapplicationsummaryresponse", _FIELDS, {})
APPLICATIONS = View[Application]("listapplicationsummariesresponses", _FIELDS, {})


def list_supported_images(call: Call) -> Reply:
    return IMAGES.page(call, _images())


def list_applications(call: Call) -> Reply:
    return APPLICATIONS.page(call, call.account.applications)


def get_application(call: Call) -> Reply:
    return APPLICATION.one(call, call.account.applications[call.ids["applicationId"]])


OPERATIONS = (
    Operation("GET", "/supportedimages", list_supported_images, PAGE),
    Operation("GET", "/applications", list_applications, ("maxresults", "$skiptoken")),
    Operation("GET", "/applications/{applicationId}", get_application),
)
