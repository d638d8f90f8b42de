"""An S3 of one object that checks each request's signature, and boto3 calling it. Usage: s3.py serve|call PORT [CERT KEY]"""
import hashlib
import hmac
import re
import ssl
import sys
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

SECRET = "dummy-secret"


class S3(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    stored = b""

    def is_signed(self):
        scope, names, signature = re.search(r"Credential=\w+/(\S+), SignedHeaders=(\S+), Signature=(\w+)", self.headers["Authorization"]).groups()
        headers = "".join(f"{name}:{self.headers[name]}\n" for name in names.split(";"))
        path, _, query = self.path.partition("?")
        request = "\n".join([self.command, path, query, headers, names, self.headers["X-Amz-Content-SHA256"]])
        text = "\n".join(["AWS4-HMAC-SHA256", self.headers["X-Amz-Date"], scope, hashlib.sha256(request.encode()).hexdigest()])
        key = f"AWS4{SECRET}".encode()
        for part in [*scope.split("/"), text]:
            key = hmac.digest(key, part.encode(), "sha256")
        return key.hex() == signature

    def answer(self):
        body = self.rfile.read(int(self.headers["Content-Length"] or 0))
        status = 403 if not self.is_signed() else 500 if "broken" in self.path else 200
        if self.command == "PUT" and status == 200:
            S3.stored = body
        body = S3.stored if self.command == "GET" and status == 200 else b""
        self.send_response(status)
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)

    do_GET = do_PUT = answer


def serve(port, cert, key):
    server, context = ThreadingHTTPServer(("127.0.0.1", int(port)), S3), ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(cert, key)
    server.socket = context.wrap_socket(server.socket, server_side=True, do_handshake_on_connect=False)
    server.serve_forever()


def call(port):
    import boto3
    from botocore.config import Config
    from botocore.exceptions import ClientError

    def client(secret):
        config = Config(retries={"total_max_attempts": 1}, s3={"addressing_style": "path"}, signature_version="s3v4")
        return boto3.client("s3", "us-east-1", endpoint_url=f"https://localhost:{port}", aws_access_key_id="dummy", aws_secret_access_key=secret, config=config)

    def get(s3, key):
        try:
            return s3.get_object(Bucket="bucket", Key=key)["Body"].read().decode()
        except ClientError as error:
            return error.response["ResponseMetadata"]["HTTPStatusCode"]

    s3, key = client(SECRET), "a b//c+d"
    s3.put_object(Bucket="bucket", Key=key, Body=b"stored")
    print(get(s3, key), get(client("wrong"), key), *(get(s3, "broken") for _ in range(4)))


{"serve": serve, "call": call}[sys.argv[1]](*sys.argv[2:])
