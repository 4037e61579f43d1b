import pytest
from greenpool_watchdog.address.commands import Announcement, ExternalCommand, Placement, read_commands

from greenpool.config import Settings
from greenpool.errors import UserError

V4, V6 = "192.0.2.100", "2001:db8::100"


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("/usr/bin/sudo /sbin/ip addr add $_IP_$/24 dev eth0 label eth0:0", Placement("eth0", 24, "eth0:0")),
        ("ip a replace 192.0.2.100/25 brd + dev bond0", Placement("bond0", 25, "", True)),
        ("sudo -n ip -4 address add $_IP_$ dev ens3", Placement("ens3", 32)),
        ("ip addr add $_IP_$/24 dev eth0 scope link", ExternalCommand),
        ("ip addr add 192.0.2.7/24 dev eth0", ExternalCommand),
        ("ip addr add $_IP_$/24 dev eth0 && true", ExternalCommand),
        ("ifconfig eth0:0 inet $_IP_$ netmask 255.255.255.0", ExternalCommand),
    ],
)
def test_only_a_stock_command_is_done_natively(text, expected):
    commands = read_commands(Settings().replace(delegate_ip=V4, if_up_cmd=text))
    assert isinstance(commands.up, ExternalCommand) if expected is ExternalCommand else commands.up == expected
    assert (commands.down, commands.announce) == (Placement("eth0", 24), Announcement("eth0"))


@pytest.mark.parametrize("text", ["", "ip addr add $_IP_$/33 dev eth0", "ip addr add $_IP_$ dev e label " + "e" * 16])
def test_an_impossible_command_is_refused(text):
    with pytest.raises(UserError, match="if_up_cmd"):
        read_commands(Settings().replace(delegate_ip=V4, if_up_cmd=text))
