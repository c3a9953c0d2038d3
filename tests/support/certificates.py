"""Certificates for loopback."""

import subprocess


def write_certificates(folder, name):
    """Writes an authority as NAME-ca.pem, and NAME.pem and NAME.key, which it has signed."""

    def make(own, *flags):
        command = ["openssl", "req", "-x509", "-newkey", "ec", "-pkeyopt", "group:P-256", "-nodes"]
        command += ["-subj", f"/CN={own}", "-keyout", f"{own}.key", "-out", f"{own}.pem"]
        subprocess.run([*command, *flags], cwd=folder, check=True, capture_output=True)

    make(f"{name}-ca", "-addext", "keyUsage=keyCertSign")
    signer = ["-CA", f"{name}-ca.pem", "-CAkey", f"{name}-ca.key"]
    make(name, *signer, "-addext", "subjectAltName=IP:127.0.0.1")
