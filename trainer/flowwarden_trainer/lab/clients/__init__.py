"""Clients of the password-protected services. Attacks and benign workloads use the same ones."""

from flowwarden_trainer.lab.clients.base import ServiceClient
from flowwarden_trainer.lab.clients.databases import MariadbClient, PostgresqlClient, RedisClient
from flowwarden_trainer.lab.clients.messaging import ImapClient, MqttClient, Pop3Client

CLIENT_CLASSES: dict[str, type[ServiceClient]] = {
    "postgresql": PostgresqlClient,
    "mariadb": MariadbClient,
    "redis": RedisClient,
    "mqtt": MqttClient,
    "imap": ImapClient,
    "pop3": Pop3Client,
}
