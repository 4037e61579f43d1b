"""Who holds what, now: every client, what it waits for, and who blocks it."""

from greenpool.admin.activity.entry import Activity, Entry
from greenpool.admin.activity.taking import take_activity
from greenpool.admin.activity.views import describe

__all__ = ["Activity", "Entry", "describe", "take_activity"]
