"""torchrun, on loopback alone. Its own store would listen on every interface."""

import socket
import sys

from torch.distributed import TCPStore, run


def open_store():
    """Any other store on its port in this process shares it."""
    listener = socket.create_server(("127.0.0.1", 0))
    host, port = listener.getsockname()
    descriptor = listener.detach()
    return TCPStore(host, port, is_master=True, multi_tenant=True, master_listen_fd=descriptor)


if __name__ == "__main__":
    store = open_store()
    places = f"--master-addr={store.host}", f"--local-addr={store.host}"
    run.main([*places, f"--master-port={store.port}", *sys.argv[1:]])
