"""A certificate for the test servers, which is its own authority."""

import shutil
import subprocess

from tests.servers import missing

NAME = "127.1"
"""The certificate's host. To TLS it is a name rather than an IP address, yet it resolves to 127.0.0.1 without DNS."""
OTHER_NAME = "127.0.1"
"""Another name of the same address, which the certificate lacks."""


def certificate(server):
    """The file that holds the server's certificate and its key. It is made at first use."""
    if not (pem := server.folder / "server.pem").exists():
        request = "req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -subj /CN=test -addext"
        openssl = shutil.which("openssl") or missing("openssl")
        command = [openssl, *request.split(), f"subjectAltName=DNS:{NAME}", "-keyout", pem, "-out", pem]
        subprocess.run(command, check=True, capture_output=True, cwd=server.folder, **server.as_user)
        pem.chmod(0o600)
    return pem
