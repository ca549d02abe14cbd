"""Private randomness."""

from concurrent.futures import ThreadPoolExecutor

from user_node.draws import conversation_draws


def test_conversations_that_open_a_new_home_together_get_the_one_secret(tmp_path):
    with ThreadPoolExecutor(16) as pool:
        drawn = set(pool.map(lambda _: conversation_draws(tmp_path, 3, 0).random(), range(16)))
    assert drawn == {conversation_draws(tmp_path, 3, 0).random()}
    assert [path.name for path in tmp_path.iterdir()] == ["secret"]
