"""A Ray Serve app whose async handler blocks its event loop. It needs `ray[serve]`.

rayflame run -o serve.html examples/serve_app.py
"""

import time

import ray
from ray import serve


def look_up_features(user: int) -> list[int]:
    time.sleep(0.3)  # a synchronous client
    return [user]


@serve.deployment(num_replicas=2, ray_actor_options={"num_cpus": 0})
class Ranker:
    async def __call__(self, user: int) -> int:
        return sum(look_up_features(user))


ray.init()
serve.start(proxy_location="Disabled")
handle = serve.run(Ranker.bind(), route_prefix=None)
responses = [handle.remote(user) for user in range(30)]
print(len([response.result() for response in responses]), "requests served")
serve.shutdown()
