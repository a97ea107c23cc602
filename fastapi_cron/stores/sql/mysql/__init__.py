"""The MySQL and MariaDB dialect."""
