"""Logins and TLS."""

from greenpool.config.kinds import Boolean, Choice, Integer, ListOf, OptionalLocation, SecretText, Text
from greenpool.config.param import RELOAD, Param


class LoginsParams:
    """Logins"""

    auth_type = Param(
        Choice("server", "any", "trust", "plain", "md5", "scram-sha-256", "cert", "hba", "ldap", "pam"),
        "server",
        RELOAD,
        "How clients prove who they are. With server, they are asked for what the server or pool_hba.conf demands. "
        "The other values mean what they do in PgBouncer.",
        own=True,
    )
    auth_file = Param(OptionalLocation(), "", RELOAD, "A userlist.txt to read in place of pool_passwd.", own=True)
    auth_hba_file = Param(OptionalLocation(), "", RELOAD, "A file to read in place of pool_hba.conf.", own=True)
    auth_ident_file = Param(
        OptionalLocation(), "pool_ident.conf", RELOAD, "The user name maps that `map=` refers to.", own=True
    )
    auth_ldap_options = Param(
        SecretText(), "", RELOAD, "For auth_type = ldap, the options of an ldap line in pool_hba.conf.", own=True
    )
    scram_iterations = Param(
        Integer(1, 10_000_000), 4096, RELOAD, "The cost of a SCRAM login against a clear password.", own=True
    )
    enable_pool_hba = Param(Boolean(), "off", RELOAD, "Lets pool_hba.conf decide who may connect, and how.")
    pool_passwd = Param(OptionalLocation(), "pool_passwd", RELOAD, "The file of users' passwords; '' for none.")
    authentication_timeout = Param(Integer(unit="s"), 60, RELOAD, "Ends a login that takes longer; 0 never does.")
    allow_clear_text_frontend_auth = Param(
        Boolean(), "off", RELOAD, "With pool_hba.conf off, users not in pool_passwd may send a clear password."
    )
    auth_user = Param(Text(), "", RELOAD, "The role that runs auth_query; '' looks no password up.", own=True)
    auth_query = Param(
        Text(), "", RELOAD, "Gives the name and password verifier of the user $1; '' reads pg_authid.", own=True
    )
    auth_database = Param(Text(), "", RELOAD, "Where auth_query runs; '' is the client's database.", own=True)
    admin_users = Param(
        ListOf(), "", RELOAD, "Users who, like PostgreSQL's superusers, may run every admin command.", own=True
    )
    stats_users = Param(ListOf(), "", RELOAD, "Users who may run every SHOW command, and change nothing.", own=True)


class TlsParams:
    """TLS"""

    ssl = Param(Boolean(), "off", RELOAD, "Offers TLS to clients and asks servers for it.")
    client_ssl_mode = Param(
        Choice("allow", "require", "verify-ca"),
        "allow",
        RELOAD,
        "With ssl on, what a client must have over TCP: nothing, TLS, or TLS and a certificate from ssl_ca_cert.",
        own=True,
    )
    ssl_key = Param(OptionalLocation(), "", RELOAD, "The private key of ssl_cert.")
    ssl_cert = Param(OptionalLocation(), "", RELOAD, "The certificate shown to clients.")
    ssl_ca_cert = Param(OptionalLocation(), "", RELOAD, "Authorities trusted for servers' and clients' certificates.")
    ssl_ca_cert_dir = Param(OptionalLocation(), "", RELOAD, "A folder of such authorities, named by their hashes.")
    ssl_crl_file = Param(OptionalLocation(), "", RELOAD, "Certificates that were revoked.")
    ssl_ciphers = Param(Text(), "HIGH:MEDIUM:+3DES:!aNULL", RELOAD, "Ciphers up to TLS 1.2, in OpenSSL's notation.")
    ssl_prefer_server_ciphers = Param(Boolean(), "off", RELOAD, "Chooses by the order of ssl_ciphers.")
    ssl_ecdh_curve = Param(Text(), "prime256v1", RELOAD, "The elliptic curve for agreeing on keys.")
    ssl_dh_params_file = Param(OptionalLocation(), "", RELOAD, "Diffie-Hellman parameters of your own.")
    ssl_passphrase_command = Param(SecretText(), "", RELOAD, "Prints the passphrase of ssl_key; %p is a prompt.")
    ssl_min_protocol_version = Param(
        Choice("tlsv1.2", "tlsv1.3"), "tlsv1.2", RELOAD, "The oldest TLS accepted.", own=True
    )
    backend_ssl_mode = Param(
        Choice("auto", "disable", "prefer", "require", "verify-ca", "verify-full"),
        "auto",
        RELOAD,
        "TLS towards servers, as libpq's sslmode; auto is prefer if ssl is on, else disable.",
        own=True,
    )
    backend_ssl_min_protocol_version = Param(
        Choice("same", "tlsv1.2", "tlsv1.3"),
        "same",
        RELOAD,
        "The oldest TLS towards servers; same is ssl_min_protocol_version.",
        own=True,
    )
    backend_ssl_ciphers = Param(Text(), "", RELOAD, "Ciphers up to TLS 1.2 for servers; '' for the usual.", own=True)
    backend_ssl_ca_cert = Param(
        OptionalLocation(), "", RELOAD, "Authorities trusted for servers, in place of ssl_ca_cert.", own=True
    )
    backend_ssl_crl_file = Param(OptionalLocation(), "", RELOAD, "Servers' certificates that were revoked.", own=True)
    backend_ssl_cert = Param(OptionalLocation(), "", RELOAD, "A certificate to show to servers.", own=True)
    backend_ssl_key = Param(OptionalLocation(), "", RELOAD, "The private key of backend_ssl_cert.", own=True)
