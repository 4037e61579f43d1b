"""`greenpool md5` and `greenpool encrypt`, which take the options of pg_md5 and pg_enc."""

import argparse
import getpass
import hashlib
import os
import sys
from pathlib import Path

from greenpool.cli.main import Commands, add_file_options, paths
from greenpool.config import aes, password_edit
from greenpool.config.loader import read_file, resolve
from greenpool.config.passwords import split_field
from greenpool.config.textfile import read_lines
from greenpool.errors import UserError


def register(commands: Commands) -> None:
    md5 = commands.add_parser("md5", help="hash a password for pcp.conf or pool_passwd, as pg_md5 does")
    _add_options(md5, "--md5auth")
    md5.set_defaults(run=run_md5)
    encrypt = commands.add_parser("encrypt", help="encrypt a password for pool_passwd, as pg_enc does")
    _add_options(encrypt, "--update-pass")
    encrypt.add_argument("-K", "--enc-key", metavar="KEY", help="the key itself, in place of the key file")
    encrypt.add_argument("-P", "--prompt-for-key", action="store_true", help="ask for the key")
    encrypt.set_defaults(run=run_encrypt)


def _add_options(parser: argparse.ArgumentParser, update: str) -> None:
    source = parser.add_mutually_exclusive_group(required=True)
    source.add_argument("password", nargs="?", help="other users can see it here; -p is safer")
    source.add_argument("-p", "--prompt", action="store_true", help="ask for the password, or read it from a pipe")
    source.add_argument("-i", "--input-file", type=Path, metavar="FILE", help="a file of user:password lines")
    parser.add_argument("-m", update, dest="update", action="store_true", help="store the result in pool_passwd")
    parser.add_argument("-u", "--username", metavar="USER", help="whose password it is (default: your login name)")
    add_file_options(parser)


def run_md5(args: argparse.Namespace) -> None:
    passwords = _passwords(args)
    if args.update:
        _store(args, {user: "md5" + _md5(password + user) for user, password in passwords.items()})
        return
    for user, password in passwords.items():
        print(f"{user}:{_md5(password)}" if args.input_file else _md5(password))


def run_encrypt(args: argparse.Namespace) -> None:
    key = _key(args)
    secrets = {user: "AES" + aes.encrypt(_bytes(password), key) for user, password in _passwords(args).items()}
    if args.update:
        _store(args, secrets)
        return
    for user, secret in secrets.items():
        print(f"{user}:{secret}" if args.input_file else f"{secret[3:]}\npool_passwd string: {secret}")


def _bytes(text: str) -> bytes:
    return text.encode("utf-8", "surrogateescape")


def _md5(text: str) -> str:
    return hashlib.md5(_bytes(text)).hexdigest()


def _ask(what: str) -> str:
    try:
        return getpass.getpass(f"{what}: ") if sys.stdin.isatty() else sys.stdin.readline().rstrip("\r\n")
    except EOFError:
        return ""


def _key(args: argparse.Namespace) -> bytes:
    if args.enc_key is None and not args.prompt_for_key:
        try:
            return aes.read_key(resolve(paths(args)).key)
        except UserError as error:
            raise UserError(f"{error}; put a key there, or give one with -k, -K or -P") from None
    key = os.fsencode(_ask("encryption key") if args.enc_key is None else args.enc_key)
    if not key:
        raise UserError("the key is empty")
    return key[: aes.MAX_KEY_BYTES]


def _passwords(args: argparse.Namespace) -> dict[str, str]:
    if args.input_file:
        return _read_input(args.input_file)
    user = args.username if args.username is not None else getpass.getuser() if args.update else "-"
    if not user or "\n" in user or "\r" in user:
        raise UserError("the user name must be one line of text")
    password = _ask("password") if args.prompt else args.password
    if not password:
        raise UserError("the password is empty")
    return {user: password}


def _read_input(path: Path) -> dict[str, str]:
    """The password is all that follows the first colon."""
    passwords = {}
    for number, line in enumerate(read_lines(path), 1):
        if line.strip() and not line.startswith("#"):
            user, password = split_field(line)
            if not user or not password:
                raise UserError(f"{path}:{number}: expected user:password; nothing was changed")
            passwords[user] = password
    return passwords


def _store(args: argparse.Namespace, secrets: dict[str, str]) -> None:
    config = resolve(paths(args)).config
    if not os.access(config, os.R_OK):
        raise UserError(f"cannot read {config}, which says where pool_passwd is; name the file with -f")
    settings = read_file(config).settings
    if settings.auth_file:
        raise UserError(f'{config} takes passwords from {settings.auth_file}; add the line "user" "password" there')
    path = settings.pool_passwd
    if path is None:
        raise UserError(f"pool_passwd is '' in {config}, so there is no file to store passwords in")
    password_edit.store(path, secrets)
