"""Small MJCF scenes for the tests of `Plant`, and MuJoCo's steps on them."""

import warnings

import mujoco
import numpy as np

import jrbd


def compiled(text):
    """The model, solved to convergence."""
    model = mujoco.MjModel.from_xml_string(text)
    model.opt.tolerance, model.opt.iterations, model.opt.ls_iterations = 1e-14, 200, 100
    return model


def quiet_plant(source, **options):
    with warnings.catch_warnings(action="ignore", category=jrbd.ModelWarning):
        return jrbd.load_plant(source, **options)


def state_of(data):
    return np.concatenate([data.qpos, data.qvel, data.act])


def data_at(model, x, u=()):
    data = mujoco.MjData(model)
    data.qpos, data.qvel, data.act = np.split(x, [model.nq, model.nq + model.nv])
    data.ctrl = u
    return data


def mujoco_steps(model, xs, us):
    following = []
    for x, u in zip(xs, us):
        data = data_at(model, x, u)
        mujoco.mj_step(model, data)
        following.append(state_of(data))
    return np.array(following)


def random_states(model, count, spread=0.6, seed=0):
    """States around the reference configuration, and inputs."""
    rng, xs = np.random.default_rng(seed), []
    for _ in range(count):
        q = model.qpos0.copy()
        mujoco.mj_integratePos(model, q, spread * rng.normal(size=model.nv), 1.0)
        xs.append(np.concatenate([q, rng.normal(size=model.nv), 0.3 * rng.normal(size=model.na)]))
    return np.array(xs), rng.normal(size=(count, model.nu))


def mechanism(options="", flags="", seed=0):
    """Every kind of actuator, limit, tendon and equality, on an arm with a ball joint and a free body. No contact."""
    rng = np.random.default_rng(seed)

    def some(count=3, scale=0.2):
        return " ".join(f"{x:.3f}" for x in scale * rng.normal(size=count))

    def solid():
        return f'<geom type="box" size=".05 .08 .11" pos="{some(3, 0.05)}" quat="{some(4)}"/>'

    return f"""<mujoco><compiler angle="radian"/><default><geom contype="0" conaffinity="0"/></default>
<option density="30" viscosity=".4" wind="1 0 .5" {options}><flag {flags}/></option>
<worldbody><site name="anchor" pos="{some()}" quat="{some(4)}"/>
  <body name="upper" gravcomp=".7">{solid()}
    <joint name="shoulder" axis="{some()}" pos="{some()}" range="-.3 .4" margin=".05" damping=".3" frictionloss=".4"
      ref=".1" armature=".02" actuatorfrcrange="-3 2" actuatorgravcomp="true" solimplimit=".6 .9 .3 .3 3"/>
    <body name="fore" pos="{some()}" quat="{some(4)}">{solid()}
      <joint name="slide" type="slide" axis="{some()}" range="-.3 .3" solreflimit="-900 -30" stiffness="20"/>
      <body name="hand" pos="{some()}" gravcomp="1">{solid()}<site name="tip" pos="{some()}" quat="{some(4)}"/>
        <joint name="wrist" type="ball" range="0 .8" frictionloss=".05" stiffness="1" damping=".1"/></body></body>
    <body name="side" pos="{some()}">{solid()}
      <joint name="flap" axis="{some()}" range="-.02 .02" margin=".3" solreflimit="-500 1"/></body></body>
  <body name="loose" pos="{some()}"><joint name="free" type="free" damping=".2"/>{solid()}
    <site name="nose" pos="{some()}" quat="{some(4)}"/></body></worldbody>
<tendon>
  <fixed name="chain" range="-.2 .3" stiffness="5" springlength="-.1 .1" damping=".7" frictionloss=".2" armature=".03"
    actuatorfrcrange="-1 1.5" actuatorfrclimited="true">
    <joint joint="shoulder" coef=".5"/><joint joint="slide" coef="-1.2"/></fixed>
  <fixed name="across" damping=".5" stiffness="3">
    <joint joint="flap" coef=".8"/><joint joint="slide" coef=".4"/></fixed>
</tendon>
<equality>
  <joint joint1="flap" joint2="shoulder" polycoef=".1 .5 -.3 .2 .1" solref=".1 1"/>
  <tendon tendon1="across" tendon2="chain" polycoef="0 .7 .1 0 0" solimp=".2 .5 .5" solref=".2 1"/>
  <connect body1="hand" body2="loose" anchor="{some()}" solimp=".1 .6 2" solref=".3 .8"/>
  <weld body1="fore" body2="loose" anchor="{some()}" torquescale=".4" solimp=".1 .5 2" solref=".3 1"/>
  <weld site1="tip" site2="anchor" solimp=".1 .3 2" solref=".5 1"/>
  <connect site1="nose" site2="tip" active="false"/>
</equality>
<actuator>
  <position joint="shoulder" kp="8" kv="1" ctrlrange="-1 1" forcerange="-4 5" gear="1.3"/>
  <intvelocity joint="slide" kp="20" actrange="-.2 .2"/>
  <general joint="flap" dyntype="filterexact" dynprm=".01" gaintype="affine" gainprm="1 .3 -.4" actearly="true"/>
  <general tendon="chain" dyntype="filter" dynprm=".05" biastype="affine" biasprm=".1 -2 -.3"/>
  <motor tendon="chain" gear="-.7" group="2"/>
  <velocity tendon="across" kv="2"/>
  <general joint="wrist" gear="{some(3, 1)}" biastype="affine" biasprm="0 -.5 -.2"/>
  <motor jointinparent="wrist" gear="{some(3, 1)}"/>
  <motor joint="free" gear="{some(6, 1)}"/>
  <motor jointinparent="free" gear="{some(6, 1)}"/>
  <velocity site="nose" gear="{some(6, 1)}" kv=".5"/>
  <general site="tip" refsite="anchor" gear="{some(6, 1)}" biastype="affine" biasprm="0 -2 -.1"/>
</actuator></mujoco>"""


def heap(kinds, options="", seed=0, fixed=()):
    """Free shapes of these kinds over a tilted plane, and `fixed` ones, each with its own contact parameters."""
    rng = np.random.default_rng(seed)

    def geom(kind, more=""):
        numbers = {
            "size": rng.uniform(0.07, 0.14, 3),
            "friction": rng.uniform(0.2, 1, 3) * [1, 0.05, 0.02],
            "solref": [rng.uniform(0.02, 0.05), rng.uniform(0.7, 1.2)],
            "solimp": [rng.uniform(0.5, 0.8), 0.95, 0.05],
            "margin": [rng.uniform(0, 0.01)],
            "gap": [0.003],
        }
        attributes = " ".join(f'{key}="{" ".join(f"{x:.4f}" for x in value)}"' for key, value in numbers.items())
        condim, priority = rng.choice([1, 3, 4, 6]), rng.integers(2)
        return f'<geom type="{kind}" {attributes} condim="{condim}" priority="{priority}" {more}/>'

    bodies = "".join(f'<body pos="0 0 .12"><freejoint/>{geom(kind)}</body>' for kind in kinds)
    scenery = geom("plane", 'euler="10 -15 30"') + "".join(geom(kind, 'euler="20 30 40"') for kind in fixed)
    return f"<mujoco><option {options}/><worldbody>{scenery}{bodies}</worldbody></mujoco>"
