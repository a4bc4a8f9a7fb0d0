import asyncio

from mutirao.actions import pacing


def test_a_crowd_passes_in_order_and_one_in_each_turn_of_the_loop():
    async def scene():
        turn, passed = 0, []

        async def agent(number):
            await pacing.take_turn()
            passed.append((number, turn))

        crowd = asyncio.gather(*map(agent, range(50)))
        while not crowd.done():
            turn += 1
            await asyncio.sleep(0)
        return passed

    for _ in range(2):  # each loop has its own turnstile
        numbers, turns = zip(*asyncio.run(scene()), strict=True)
        assert list(numbers) == list(range(50))
        assert len(set(turns)) == 50
