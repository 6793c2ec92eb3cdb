"""Getting at a node: its users, its addresses, its logs and its extensions."""

import uuid
from dataclasses import dataclass
from urllib.parse import quote

from ..errors import BatchError
from ..model.index import Index
from ..model.node import Node
from ..specs.hosting import InboundNatPool, IpAddressProvisioningType
from ..specs.machine import VMExtension
from ..specs.node import NodeUser, UploadLogs, UserSettings
from .call import Call, Json, Operation, Reply
from .view import View, attribute, entity

_PUBLIC_ADDRESS = "203.0.113.1"  # Reserved for documentation, so nothing answers there.
_LOGIN_PORTS = (22, 3389)
_FRONTEND_PORTS = range(50_000, 55_000)


@dataclass
class Extension:
    id: str
    spec: VMExtension
    state: str


EXTENSIONS = View[Extension](
    "extensions",
    {
        "provisioningState": attribute("state"),
        "vmExtension": attribute("spec"),
        "instanceView": lambda extension, _: {
            "name": extension.id,
            "statuses": [{"code": f"ProvisioningState/{extension.state.lower()}", "level": "Info"}],
        },
    },
    {},
)


def endpoints(node: Node, _: Call) -> Json | None:
    found = [
        {
            "name": f"{rule.name}.{node.number}",
            "protocol": rule.protocol,
            "publicIPAddress": _PUBLIC_ADDRESS,
            "publicFQDN": "nodes.emulator.invalid",
            "frontendPort": _frontend_port(node, rule),
            "backendPort": rule.backend_port,
        }
        for rule in _nat_pools(node)
    ]
    return {"inboundEndpoints": found} if found else None


def _nat_pools(node: Node) -> tuple[InboundNatPool, ...]:
    network = node.pool.spec.network_configuration
    return (
        network.endpoint_configuration.inbound_nat_pools if network and network.endpoint_configuration else ()
    )


def _frontend_port(node: Node, rule: InboundNatPool | None) -> int:
    ports = (
        range(rule.frontend_port_range_start, rule.frontend_port_range_end + 1) if rule else _FRONTEND_PORTS
    )
    return ports[node.number % len(ports)]


def _extensions(node: Node) -> Index[Extension]:
    index = Index[Extension]("resource")
    for spec in node.pool.spec.virtual_machine_configuration.extensions or ():
        if not index.get(spec.name):
            index.add(spec.name, Extension(spec.name, spec, "Succeeded" if node.booted else "Creating"))
    return index


def create_node_user(call: Call) -> Reply:
    user = call.parse(NodeUser)
    call.node().add_user(user.name)
    url = f"{call.url}/{quote(user.name, safe='')}"
    return Reply(201, headers={"Location": url, "DataServiceId": url})


def replace_node_user(call: Call) -> Reply:
    call.parse(UserSettings)
    call.node().require_user(call.ids["userName"])
    return Reply(200, headers={"DataServiceId": call.url})


def delete_node_user(call: Call) -> Reply:
    call.node().delete_user(call.ids["userName"])
    return Reply(200)


def get_node_remote_login_settings(call: Call) -> Reply:
    node = call.node()
    network = node.pool.spec.network_configuration
    public = network and network.public_ip_address_configuration
    if public and public.provision is IpAddressProvisioningType.NO_PUBLIC_IP_ADDRESSES:
        raise BatchError("OperationNotValidOnNode", "The node's pool has no public addresses.")
    rule = next((rule for rule in _nat_pools(node) if rule.backend_port in _LOGIN_PORTS), None)
    settings = {"remoteLoginIPAddress": _PUBLIC_ADDRESS, "remoteLoginPort": _frontend_port(node, rule)}
    return Reply(200, entity(call, "RemoteLoginSettings", settings))


def upload_node_logs(call: Call) -> Reply:
    call.parse(UploadLogs)
    node = call.node()
    result = {"virtualDirectoryName": f"{node.pool.id}/{node.id}/{uuid.uuid4()}", "numberOfFilesUploaded": 0}
    return Reply(200, entity(call, "UploadBatchServiceLogsResult", result))


def get_node_extension(call: Call) -> Reply:
    return EXTENSIONS.one(call, _extensions(call.node())[call.ids["extensionName"]])


def list_node_extensions(call: Call) -> Reply:
    return EXTENSIONS.page(call, _extensions(call.node()))


_NODE = "/pools/{poolId}/nodes/{nodeId}"
OPERATIONS = (
    Operation("POST", _NODE + "/users", create_node_user),
    Operation("PUT", _NODE + "/users/{userName:[^/]+}", replace_node_user),
    Operation("DELETE", _NODE + "/users/{userName:[^/]+}", delete_node_user),
    Operation("GET", _NODE + "/remoteloginsettings", get_node_remote_login_settings),
    Operation("POST", _NODE + "/uploadbatchservicelogs", upload_node_logs),
    Operation("GET", _NODE + "/extensions", list_node_extensions, ("$select", "maxresults", "$skiptoken")),
    Operation("GET", _NODE + "/extensions/{extensionName}", get_node_extension, ("$select",)),
)
