"""A client for the routes."""

import requests

from tests.support.clusters import TOKEN
from tests.support.jobs import wait_for


class Client:
    def __init__(self, base, token=TOKEN):
        self.base = base
        self.headers = {"Authorization": f"Bearer {token}"} if token else {}

    def request(self, method, path, headers=None, **options):
        with requests.Session() as session:
            session.trust_env = False  # no proxy
            return session.request(
                method, self.base + path, headers=self.headers | (headers or {}), timeout=90, **options
            )

    def get(self, path, **params):
        response = self.request("GET", path, params=params)
        assert response.status_code == 200, response.text
        return response.json()

    def start(self, **fields):
        response = self.request("POST", "api/profiles", json=fields)
        assert response.status_code == 202, response.text
        return response.json()["id"]

    def finished(self, profile_id):
        wait_for(lambda: self.get(f"api/profiles/{profile_id}")["state"] != "sampling")
        return self.get(f"api/profiles/{profile_id}")

    def answers(self):
        try:
            return self.request("GET", "api/session").ok
        except requests.ConnectionError:
            return False
