"""Goals for the planner node, and ways to drive a node without spinning it."""

import time

from rclpy.serialization import serialize_message

NOT_YET = "goal refused: the controller is not enabled"
TRIES = 200


def ask(client, topic, goal):
    """The planner's status once it has answered.

    It refuses goals for a moment of wall time after it hears of the enable, whatever the clock.
    """
    publisher = client.node.create_publisher(type(goal), topic, 1)
    client.wait(lambda: client.status("planner") and publisher.get_subscription_count(), "it")
    for _ in range(TRIES):
        before = client.status("planner")["answered"]
        publisher.publish(goal)
        client.wait(lambda old=before: client.status("planner")["answered"] != old, "an answer")
        if client.status("planner")["message"] != NOT_YET:
            break
        time.sleep(0.05)
    return client.status("planner")


def deliver(node, topic, message):
    """Give a message to a node that is not spinning, as its executor would."""
    name = node.resolve_topic_name(topic.name)
    (subscription,) = (it for it in node.subscriptions if it.topic_name == name)
    subscription.callback(serialize_message(message) if subscription.raw else message)


def run_timers(node):
    for timer in node.timers:
        timer.callback()


def capture(node, topic):
    """A list that receives what the node would have published on the topic."""
    name = node.resolve_topic_name(topic.name)
    (publisher,) = (it for it in node.publishers if it.topic_name == name)
    messages = []
    publisher.publish = messages.append
    return messages
