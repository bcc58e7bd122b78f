// sin and cos of any float32, nearly always correctly rounded.
#pragma once

float angle_sin(float x);
float angle_cos(float x);
