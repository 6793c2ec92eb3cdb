import { X509Certificate } from "node:crypto";
import { readFileSync } from "node:fs";
import { isIP } from "node:net";
import { connect, createSecureContext, type SecureContext, type TLSSocket } from "node:tls";

const HANDSHAKE_MS = 20_000;

export interface TlsOptions {
  /** TLS, trusting Node's usual authorities. Any of the files also turns it on. */
  tls?: boolean;
  /** A PEM file of the only authorities to trust. */
  caFile?: string | URL;
  /** A PEM client certificate, to go with `keyFile`. */
  certFile?: string | URL;
  keyFile?: string | URL;
}

/** Undefined for plain text. */
export function secureContextOf({ tls, caFile, certFile, keyFile }: TlsOptions): SecureContext | undefined {
  const files = [caFile, certFile, keyFile];
  if (!tls && files.every((file) => file === undefined)) return undefined;
  if ((certFile === undefined) !== (keyFile === undefined)) {
    throw new TypeError("a client certificate and its key must be given together");
  }
  const [ca, cert, key] = files.map((file) => (file === undefined ? undefined : readFileSync(file)));
  try {
    if (ca) new X509Certificate(ca.toString()); // Node would take any bytes, and then trust nobody.
  } catch (cause) {
    throw new TypeError(`${caFile} holds no PEM certificate`, { cause });
  }
  try {
    return createSecureContext({ ca, cert, key });
  } catch (cause) {
    throw new TypeError(`${certFile} and ${keyFile} are no PEM certificate and its unencrypted key`, {
      cause,
    });
  }
}

/** Node would wait for a handshake for ever, and every later call would wait with it. */
export function dial(secureContext: SecureContext, { hostname, port }: URL): TLSSocket {
  const host = hostname.replace(/^\[|\]$/g, "");
  const servername = isIP(host) ? undefined : host;
  const socket = connect({
    host,
    port: Number(port || 443),
    servername,
    secureContext,
    ALPNProtocols: ["h2"],
  });
  const limit = setTimeout(() => socket.destroy(new Error("the TLS handshake timed out")), HANDSHAKE_MS);
  const lift = () => clearTimeout(limit);
  return socket.once("secureConnect", lift).once("close", lift);
}
