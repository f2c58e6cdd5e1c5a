import numpy as np
import pandas as pd
import pytest

USERS = 200


@pytest.fixture(scope="session")
def users() -> pd.DataFrame:
    """Those of even ids tend to churn."""
    random, ids = np.random.default_rng(0), np.arange(USERS)
    return pd.DataFrame(
        {
            "user": ids + 1000,
            "age": random.normal(40 + 10 * (ids % 2), 8).astype(np.float32),
            "plan": pd.Categorical(random.choice(["free", "plus", "team"], USERS)),
            "visits": pd.array(np.where(ids % 9 == 0, None, ids % 13), dtype="Int64"),
            "churned": np.where(ids % 2 == 0, "yes", "no"),
        }
    )


@pytest.fixture(scope="session")
def follows() -> pd.DataFrame:
    """Users follow their like."""
    random = np.random.default_rng(1)
    sources = random.integers(USERS, size=6 * USERS)
    targets = (sources + 2 * random.integers(1, USERS // 2, len(sources))) % USERS
    return pd.DataFrame({"follower": sources + 1000, "followed": targets + 1000})
