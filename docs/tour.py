"""Writes the made-up tables of the tour into the current folder: a service's users, and who follows whom."""

import random
from pathlib import Path

CIRCLES = 60


def write(suffix: str, users: int, has_labels: bool) -> None:
    # Users leave in circles of friends, so the graph says more of a user than that user's own row does.
    rows, edges = ["id,name,age,plan,joined,logins" + ",churned" * has_labels], ["follower,followee"]
    for user in range(users):
        draw = random.Random(user)
        leaves = draw.random() < (0.9 if user % CIRCLES % 3 == 0 else 0.05)
        age = draw.randint(18, 70) if draw.random() < 0.9 else ""
        plan = draw.choice(["free", "free", "plus", "team"])
        joined = f"2024-{draw.randint(1, 12):02}-{draw.randint(1, 28):02}"
        logins = max(0, round(draw.gauss(14 if leaves else 20, 6)))
        label = f",{'yes' if leaves else 'no'}" * has_labels
        rows.append(f"u{user},User {user},{age},{plan},{joined},{logins}{label}")
        circle = range(user % CIRCLES, users, CIRCLES)
        edges += [
            f"u{user},u{friend}"
            for friend in [*draw.sample(circle, 5), draw.randrange(users)]
            if friend != user
        ]
    Path(f"users{suffix}.csv").write_text("\n".join(rows) + "\n")
    Path(f"follows{suffix}.csv").write_text("\n".join(edges) + "\n")


if __name__ == "__main__":
    write("", 3000, has_labels=True)
    write("2", 3300, has_labels=False)
