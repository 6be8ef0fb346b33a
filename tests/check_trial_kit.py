"""Tests the pure parts of the trial kit. packaging/trial-kit must be on PYTHONPATH."""

import random
import unittest
from dataclasses import replace
from pathlib import Path

from trial import logs, slurm_config
from trial.cards import Card, Gpu, in_slurms_order
from trial.check_costs import start_ms
from trial.report import without_names

WHOLE = Gpu("card 0", "GPU-aaaa1111", minor=2, has_gpm=True)
FREE = Card(0, WHOLE.uuid, 2, None, "H100", True, False, False, 0, 0, 0, [WHOLE])


class Logs(unittest.TestCase):
    def test_the_training_log_adds_up_to_its_known_values(self):
        log = logs.parse((Path(__file__).parent / "traces/h200-training.csv").read_text())
        self.assertAlmostEqual(log[logs.POWER].integral(), 8952, delta=1)
        self.assertAlmostEqual(log[logs.BUSY].integral() / 100, 13.0, delta=0.05)

    def test_what_nvidia_smi_does_not_know_is_left_out(self):
        log = logs.parse(
            "2027/01/02 10:00:00.000, [N/A], 87, 70.00\n"
            "2027/01/02 10:00:02.000, [N/A], 87, 90.00\n"
            "2027/01/02 10:00:04.000, [N/A], 87, 9"
        )
        self.assertEqual(set(log), {logs.MEMORY, logs.POWER})
        start_s = log[logs.POWER].points[0][0]
        self.assertEqual(log[logs.POWER].between(start_s + 1, start_s + 3).integral(), 85 + 90)

    def test_arbitrary_bytes_give_usable_series(self):
        chance = random.Random(1)
        for _ in range(2000):
            text = bytearray(logs.line(1e9, [1, None, 2.5, 3]).encode() * 3)
            for _ in range(chance.randrange(8)):
                text[chance.randrange(len(text))] = chance.randrange(256)
            for series in logs.parse(text.decode(errors="replace")).values():
                self.assertEqual(series.between(1e9 - 1, 1e9 + 1).seconds(), 2)


class Cards(unittest.TestCase):
    def test_any_sign_of_use_refuses_a_card(self):
        self.assertIsNone(FREE.why_left_out(None))
        for sign in ({"processes": 1}, {"used_mib": 520}, {"busy_percent": 40}):
            self.assertIn("something else", replace(FREE, **sign).why_left_out(None))

    def test_page_cache_and_waking_are_no_use(self):
        self.assertIsNone(replace(FREE, used_mib=9000, is_numa_node=True).why_left_out(None))
        self.assertIsNone(replace(FREE, busy_percent=100, is_persistent=False).why_left_out(None))

    def test_only_visible_cards_are_used(self):
        for visible in ("0", "1,0", "GPU-aaaa"):
            self.assertIsNone(FREE.why_left_out(visible))
        for visible in ("", "1", "10", "GPU-bbbb", "GPU-"):
            self.assertIn("CUDA_VISIBLE_DEVICES", FREE.why_left_out(visible))

    def test_a_whole_card_beside_mig_instances_gets_a_type(self):
        part = Gpu("part", "MIG-1", 0, True, instance=0, profile="1g.10gb+me", caps=[12, 13])
        gpus = in_slurms_order([FREE, replace(FREE, gpus=[part])])
        self.assertEqual(slurm_config.gres_of(gpus, gpus), "gpu:1g.10gb_me:1,gpu:whole:1")
        self.assertEqual(slurm_config.gres_of([WHOLE], [WHOLE]), "gpu:1")


class Reporting(unittest.TestCase):
    def test_a_message_loses_its_names(self):
        message = "gpu7.hpc.example (gpu7): /home/ada/x.py: GPU-0a1b2c3d-44 at 00000000:1B:00.0\x1b"
        cleaned = "<host> (<host>): <path>: <uuid> at <address> "
        self.assertEqual(without_names(message, "gpu7.hpc.example"), cleaned)
        self.assertEqual(without_names("/dev/nvidia0, 3 MB/s", "gpu7"), "/dev/nvidia0, 3 MB/s")

    def test_only_the_hooks_that_start_a_job_delay_it(self):
        spans = [(1, "init"), (2, "load"), (2, "prolog"), (3, "post_fork"), (3, "task_exit")]
        log = "".join(
            f"{pid} {hook} before 0 1000000\n{pid} {hook} after 3000000 9000000\n"
            for pid, hook in spans
        )
        self.assertEqual(start_ms(log), 6)


if __name__ == "__main__":
    unittest.main()
