/* Walks an exported limb policy through MuJoCo's C API. docs/guides/c.md has the build.
 *
 *     mujoco_walk [VX VY YAW_RATE [RECORDING.csv]]
 *
 * On a robot, `measure` would read the encoders and the IMU, and the controls would go to the
 * motors. Run it in the folder of the prepared body. */
#include <stdio.h>
#include <stdlib.h>

#include <mujoco/mujoco.h>

#include "robot.h"

static void measure(const mjModel *model, mjData *data, robot_inputs *inputs) {
    mjtNum mount[4], attitude[4], inverse[4], spin[3];
    mj_forward(model, data);
    for (int joint = 0; joint < ROBOT_JOINTS; joint++) {
        inputs->joint_pos[joint] = (float)data->qpos[robot_mujoco_qpos[joint]];
        inputs->joint_vel[joint] = (float)data->qvel[robot_mujoco_qvel[joint]];
    }
    mju_f2n(mount, robot_mujoco_imu_quat, 4);
    mju_mulQuat(attitude, data->xquat + 4 * ROBOT_MUJOCO_IMU, mount);
    mju_negQuat(inverse, attitude);
    mju_rotVecQuat(spin, data->cvel + 6 * ROBOT_MUJOCO_IMU, inverse);
    mju_n2f(inputs->imu_quat, attitude, 4);
    mju_n2f(inputs->imu_gyro, spin, 3);
}

static void record(FILE *file, float seconds, const robot_inputs *in, const robot_outputs *out) {
    float row[ROBOT_COLUMNS];
    robot_record(seconds, in, out, row);
    for (int column = 0; column < ROBOT_COLUMNS; column++) {
        fprintf(file, "%.9g%c", row[column], column + 1 < ROBOT_COLUMNS ? ',' : '\n');
    }
}

int main(int argc, char **argv) {
    static robot_memory memory;
    robot_inputs inputs;
    robot_outputs outputs;
    char error[1000] = "";
    mjSpec *spec = mj_parse(ROBOT_MUJOCO_FILE, NULL, NULL, error, sizeof error);
    mjModel *model = spec ? mj_compile(spec, NULL) : NULL;
    if (!model) {
        fprintf(stderr, "Cannot load %s. %s\n", ROBOT_MUJOCO_FILE, spec ? mjs_getError(spec) : error);
        return 1;
    }
    FILE *recording = argc > 4 ? fopen(argv[4], "wx") : NULL;
    if (argc > 4 && (!recording || fputs(robot_recording_head, recording) < 0)) {
        perror(argv[4]);
        return 1;
    }
    mjData *data = mj_makeData(model);
    mju_f2n(data->qpos, robot_mujoco_home, model->nq);

    robot_reset(&memory, &inputs);
    for (int axis = 0; axis < 3 && axis + 1 < argc; axis++) {
        inputs.goal[axis] = strtof(argv[axis + 1], NULL);
    }
#ifdef ROBOT_HAS_MODE
    inputs.mode = ROBOT_WALK;
#endif
    for (int step = 0; step * ROBOT_DT < 5; step++) {
        measure(model, data, &inputs);
        if (robot_step(&memory, &inputs, &outputs)) {
            fprintf(stderr, "At %.2f s the status is %d.\n", data->time, outputs.status);
        }
        if (recording) {
            record(recording, (float)data->time, &inputs, &outputs);
        }
        mju_f2n(data->ctrl, outputs.ctrl, ROBOT_CONTROLS);
        for (long left = lround(ROBOT_DT / model->opt.timestep); left > 0; left--) {
            mj_step(model, data);
        }
    }

    const mjtNum *root = data->xpos + 3 * ROBOT_MUJOCO_ROOT;
    printf("After 5 s the root is at %.2f %.2f %.2f\n", root[0], root[1], root[2]);
    mj_deleteData(data);
    mj_deleteModel(model);
    mj_deleteSpec(spec);
    return recording && fclose(recording);
}
