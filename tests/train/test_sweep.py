import joblib
import numpy as np
import pytest
from distributed import Client, LocalCluster
from joblib.externals.loky import get_reusable_executor

from examples import sweep


def scores_and_weights(results):
    assert all(set(opt.params) == set(model.parameters()) for _, model, opt in results)
    return [(accuracy, model[0].weight.tolist()) for accuracy, model, _ in results]


@pytest.fixture(scope="module")
def in_one_process():
    results = scores_and_weights(sweep.main(quick=True, n_jobs=1))
    slow, fast = np.reshape([accuracy for accuracy, _ in results], (2, 2))
    assert slow.max() < 0.9 < fast.min()
    return results


def test_a_process_pool_gives_the_same_models(in_one_process):
    try:
        assert scores_and_weights(sweep.main(quick=True, n_jobs=2)) == in_one_process
    finally:
        get_reusable_executor().shutdown()


def test_a_dask_cluster_gives_the_same_models(in_one_process, tmp_path):
    """Its worker is another process, which runs two jobs at a time in threads."""
    options = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0", "local_directory": tmp_path}
    with (
        LocalCluster(n_workers=1, threads_per_worker=2, **options) as cluster,
        Client(cluster) as client,
        joblib.parallel_config(backend="dask"),
    ):
        assert scores_and_weights(sweep.main(quick=True)) == in_one_process
        assert client.scheduler.address.startswith("tcp://127.0.0.1:")
        assert all(client.run(lambda dask_worker: dask_worker.state.executed_count).values())
