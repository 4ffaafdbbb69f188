"""Serves localstripe on loopback only, with TLS and without. Its own command listens on every interface."""

import asyncio
import ssl
import sys

from aiohttp import web
from localstripe import resources, server


async def main(certificate, key):
    # It would otherwise write every change to one fixed file, which all tests would share.
    resources.Store.dump_to_disk = lambda store: None
    tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    tls.load_cert_chain(certificate, key)
    runner = web.AppRunner(server.app)
    await runner.setup()
    for scheme, context in [("https", tls), ("http", None)]:
        await web.TCPSite(runner, "127.0.0.1", 0, ssl_context=context).start()
        print(f"{scheme} at {scheme}://127.0.0.1:{runner.addresses[-1][1]}", flush=True)
    await asyncio.Event().wait()


asyncio.run(main(*sys.argv[1:]))
