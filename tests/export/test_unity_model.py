import numpy as np
import onnx
import pytest
import torch
from numpy.testing import assert_allclose, assert_array_equal

from gearstick.export import export_for_unity
from tests.export.policies import REAL_MODELS, declared, make_policy, needs_real_models, open_model, unity_spec

# Operators that Barracuda 2 and 3, Sentis and Inference Engine all import. Those of FAMILIAR are in Unity's examples.
FAMILIAR = """Add ArgMax Cast Clip Concat Conv Div Exp Gemm Identity LeakyRelu Less Log MatMul Mul Multinomial
RandomNormalLike ReduceMean ReduceSum Reshape Sigmoid Slice Softmax Sqrt Sub Tanh Transpose"""
IMPORTED = f"""{FAMILIAR} Abs And Equal Expand Gather Greater Max MaxPool Min Neg Not Or RandomUniformLike Reciprocal
ReduceMax Relu Softplus Where"""

VECTOR = [(5,)]
SIDES = {"simple": 20, "nature_cnn": 36, "resnet": 15, "match3": 5, "fully_connected": 3}
AGENTS = {
    "continuous": (unity_spec(VECTOR, 2, ()), {}),
    "discrete": (unity_spec(VECTOR, 0, (4,)), {"normalize": False}),
    "hybrid": (unity_spec([(5,), (0,), (1,)]), {}),
    "single choice": (unity_spec(VECTOR, 1, (1,)), {}),
    "recurrent": (unity_spec(VECTOR), {"memory": {"memory_size": 6}}),
    "goal": (unity_spec([(5,), (3,)], goal=1), {}),
    "buffers": (unity_spec([(4, 3), (5,), (2, 2)]), {}),
    "only a buffer": (unity_spec([(3, 2)]), {}),
    "mean for each choice": (unity_spec(VECTOR), {"condition_on_choice": True}),
    **{kind: (unity_spec([(2, side, side + 3), (2,)]), {"vis_encode_type": kind}) for kind, side in SIDES.items()},
    **{head: (unity_spec(VECTOR), {"continuous_head": head}) for head in ("beta", "discretised", "ordinal")},
    **{name: (unity_spec(VECTOR), {"algorithm": name}) for name in ("sac", "pdqn", "poca", "maddpg")},
    "td3": (unity_spec(VECTOR, 2, ()), {"algorithm": "td3"}),
    "pdqn with one branch": (unity_spec(VECTOR, 2, (3,)), {"algorithm": "pdqn", "memory": {"memory_size": 4}}),
}


@pytest.fixture
def export(tmp_path):
    def export(policy, barracuda=False):
        export_for_unity(policy, tmp_path / "model.onnx", barracuda=barracuda)
        return open_model(tmp_path / "model.onnx"), onnx.load(tmp_path / "model.onnx")

    return export


def random_inputs(policy, rows):
    rng, inputs = np.random.default_rng(rows), {}
    for i, sensor in enumerate(policy.spec.observation_specs):
        inputs[f"obs_{i}"] = rng.random((rows, *sensor.shape), np.float32)
        if len(sensor.shape) == 2:  # agent n sees n entities: none, one, ..., all
            inputs[f"obs_{i}"] *= (np.arange(sensor.shape[0]) < np.arange(rows)[:, None])[..., None]
    if branches := policy.spec.action_spec.discrete_branches:
        masks = [np.maximum(rng.random((rows, n)) < 0.5, np.eye(n)[rng.integers(n, size=rows)]) for n in branches]
        inputs["action_masks"] = np.concatenate(masks, 1, dtype=np.float32)
    if policy.memory_size:
        inputs["recurrent_in"] = rng.random((rows, 1, policy.memory_size), np.float32)
    return inputs


def live(policy, inputs, generator=None):
    batch = {name.replace("obs_", "obs."): torch.tensor(x) for name, x in inputs.items()}
    batch["memory"] = batch["recurrent_in"][:, 0] if policy.memory_size else torch.zeros(len(batch["obs.0"]), 0)
    if "action_masks" in batch:
        batch["mask"] = batch["action_masks"].bool()
    return {name: x.numpy() for name, x in policy.act(batch, generator).items()}


def assert_importable(model):
    assert [(opset.domain, opset.version) for opset in model.opset_import] == [("", 9)]
    assert {node.op_type for node in model.graph.node} <= set(IMPORTED.split())
    weights = {tensor.name: tensor for tensor in model.graph.initializer}
    assert not weights.keys() & declared([*model.graph.input, *model.graph.output]).keys()
    assert not declared(model.graph.output).keys() & {name for node in model.graph.node for name in node.input}
    ranks = {k: len(x[1]) for k, x in declared(onnx.shape_inference.infer_shapes(model).graph.value_info).items()}
    for node in model.graph.node:
        attributes = {attribute.name: onnx.helper.get_attribute_value(attribute) for attribute in node.attribute}
        assert "seed" not in attributes
        assert attributes.get("perm") != [0, 2, 3, 1]
        if node.op_type == "Gemm":
            assert attributes == {"transB": 1}
            assert weights[node.input[2]].dims == weights[node.input[1]].dims[:1]
        if node.op_type == "Softmax":
            assert attributes["axis"] == ranks[node.output[0]] - 1
        if node.output[0].endswith(("version_number", "memory_size", "output_shape")):
            assert node.op_type == "Identity"
            assert node.input[0] in weights


@pytest.mark.parametrize("agent", AGENTS)
def test_the_model_is_importable_and_acts_as_the_policy_does(agent, export):
    spec, settings = AGENTS[agent]
    policy = make_policy(spec, **settings)
    run, model = export(policy)
    assert_importable(model)
    for rows in (1, 13):
        inputs = random_inputs(policy, rows)
        outputs, expected = run(inputs), live(policy, inputs)
        if spec.action_spec.continuous_size:
            assert_allclose(outputs["deterministic_continuous_actions"], expected["scaled"], atol=1e-5, strict=True)
            assert abs(outputs["continuous_actions"]).max() <= 1
        if branches := spec.action_spec.discrete_branches:
            assert_array_equal(outputs["deterministic_discrete_actions"], expected["discrete"], strict=True)
            choices = outputs["discrete_actions"] + np.cumsum([0, *branches[:-1]])
            assert np.take_along_axis(inputs["action_masks"], choices, 1).all()
        if policy.memory_size:
            assert_allclose(outputs["recurrent_out"][:, 0], expected["next_memory"], atol=1e-5)
    on_loading = run({name: np.zeros_like(x[:1]) for name, x in inputs.items()})
    assert all(np.isfinite(output).all() for output in on_loading.values())


def test_names_types_and_constants_are_unitys(export):
    policy = make_policy(unity_spec([(5,), (3, 20, 24), (4, 6)], 3, (2, 4)), memory={"memory_size": 8})
    run, model = export(policy)
    assert declared(model.graph.input) == {
        "obs_0": ("float32", ["batch", 5]),
        "obs_1": ("float32", ["batch", 3, 20, 24]),
        "obs_2": ("float32", ["batch", 4, 6]),
        "action_masks": ("float32", ["batch", 6]),
        "recurrent_in": ("float32", ["batch", 1, 8]),
    }
    assert list(declared(model.graph.output).items()) == [
        ("version_number", ("float32", [1])),
        ("memory_size", ("float32", [1])),
        ("continuous_actions", ("float32", ["batch", 3])),
        ("continuous_action_output_shape", ("float32", [1])),
        ("deterministic_continuous_actions", ("float32", ["batch", 3])),
        ("discrete_actions", ("int64", ["batch", 2])),
        ("discrete_action_output_shape", ("float32", [1, 2])),
        ("deterministic_discrete_actions", ("int64", ["batch", 2])),
        ("recurrent_out", ("float32", ["batch", 1, 8])),
    ]
    outputs = run(random_inputs(policy, 2))
    constants = ("version_number", "memory_size", "continuous_action_output_shape", "discrete_action_output_shape")
    assert [outputs[name].tolist() for name in constants] == [[3], [8], [3], [[2, 4]]]
    assert {node.op_type for node in model.graph.node} - {"Greater", "Reciprocal"} <= set(FAMILIAR.split())


@pytest.mark.parametrize("agent", ["hybrid", "mean for each choice", "sac", "beta", "ordinal"])
def test_samples_follow_the_policys_distribution(agent, export):
    spec, settings = AGENTS[agent]
    policy = make_policy(spec, **settings)
    inputs = {name: x.repeat(20_000, 0) for name, x in random_inputs(policy, 1).items()}
    inputs["action_masks"][:] = [1, 1, 1, 1, 0, 1, 1, 1]
    outputs, expected = export(policy)[0](inputs), live(policy, inputs, torch.Generator().manual_seed(0))
    ours = np.concatenate([outputs["continuous_actions"], outputs["discrete_actions"]], 1)
    theirs = np.concatenate([expected["scaled"], expected["discrete"]], 1)
    # Each tolerance is at least six standard errors. The covariances show that no two parts share their noise.
    assert_allclose(ours.mean(0), theirs.mean(0), atol=0.06)
    assert_allclose(np.corrcoef(ours.T), np.corrcoef(theirs.T), atol=0.06)
    assert_allclose(ours.std(0), theirs.std(0), rtol=0.06)


def test_no_masked_choice_is_taken_in_a_million_samples_however_large_its_logit(export):
    policy = make_policy(unity_spec([(1,)], 0, (4,)), hidden_units=1, num_layers=1)
    policy.logits.bias.data = torch.tensor([1e4, 0, 0, 1e4])
    masks = np.tile(np.float32([0, 1, 1, 0]), (10**6, 1))
    outputs = export(policy)[0]({"obs_0": np.zeros((10**6, 1), np.float32), "action_masks": masks})
    assert np.unique(outputs["discrete_actions"]).tolist() == [1, 2]
    assert outputs["deterministic_discrete_actions"][0, 0] in (1, 2)


def test_a_deterministic_policy_is_exported_without_noise(export):
    policy = make_policy(unity_spec(VECTOR), deterministic=True)
    run, model = export(policy)
    assert_importable(model)
    outputs = run(random_inputs(policy, 9))
    for name in ("continuous_actions", "discrete_actions"):
        assert_array_equal(outputs[name], outputs[f"deterministic_{name}"])


def test_barracudas_model_undoes_the_way_that_it_fills_a_buffer(export):
    policy = make_policy(unity_spec([(4, 3), (5,)]))
    inputs = random_inputs(policy, 6)
    filled = inputs | {"obs_0": inputs["obs_0"].reshape(6, 3, 4).transpose(0, 2, 1).copy()}
    run, model = export(policy, barracuda=True)
    assert_importable(model)
    assert_allclose(run(filled)["deterministic_continuous_actions"], live(policy, inputs)["scaled"], atol=1e-5)


@pytest.mark.parametrize(
    ("barracuda", "conditioned", "branches", "warnings"),
    [(True, True, (3,), 1), (False, True, (3,), 0), (True, False, (3,), 0), (True, True, (), 0)],
)
def test_conditioning_on_choices_gets_one_warning_for_barracuda(
    export, caplog, barracuda, conditioned, branches, warnings
):
    policy = make_policy(unity_spec(VECTOR, 1, branches), condition_on_choice=conditioned)
    for _ in range(2):
        export(policy, barracuda)
    assert caplog.text.count("wrong actions with condition_on_choice") == warnings


@needs_real_models
@pytest.mark.parametrize("name", ["3DBall", "Basic", "Hallway", "PushBlockCollab", "Sorter"])
def test_the_model_has_the_structure_of_unitys_own(name, export):
    real = onnx.load(REAL_MODELS / f"{name}.onnx")
    weights = {tensor.name for tensor in real.graph.initializer}
    inputs = {key: value for key, value in declared(real.graph.input).items() if key not in weights}
    zeros = {key: np.zeros([1, *shape[1:]], np.float32) for key, (_, shape) in inputs.items()}
    theirs = open_model(REAL_MODELS / f"{name}.onnx", check=False)(zeros)
    spec = unity_spec(
        [tuple(shape[1:]) for key, (_, shape) in inputs.items() if key.startswith("obs_")],
        int(theirs.get("continuous_action_output_shape", [0])[0]),
        theirs.get("discrete_action_output_shape", [()])[0],
    )
    memory_size = int(theirs["memory_size"][0])
    run, model = export(make_policy(spec, memory={"memory_size": memory_size} if memory_size else None))
    assert declared(model.graph.input) == inputs
    assert (model.opset_import[0].version, model.ir_version in (4, 6)) == (real.opset_import[0].version, True)
    ours = run(zeros)
    assert [key for key in ours if key in theirs] == list(theirs)
    assert all(key.startswith("deterministic_") for key in ours.keys() - theirs.keys())
    for key, output in theirs.items():
        assert (ours[key].shape, ours[key].dtype) == (output.shape, output.dtype)
        if not key.endswith(("actions", "out")):
            assert_array_equal(ours[key], output)
