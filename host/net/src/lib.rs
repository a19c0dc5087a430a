//! Addresses, logins, TLS, and the HTTP client and server that connectors share.
