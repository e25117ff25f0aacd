/* Written by scripts/fit_coefficients.py. Each polynomial has the least worst relative error on
 * its interval, by Remez's exchange. Its coefficients are rounded one at a time from the lowest,
 * and the rest are fitted again. */
#ifndef OWL_COEFFICIENTS_H
#define OWL_COEFFICIENTS_H

#include "vector.h"

#if REAL_BITS == 32
/* (exp(r) - 1 - r) / r^2, for |r| up to log(2) / 2 */
static const real EXP_SERIES[] = {
    0x1.fffffep-2, 0x1.5554b4p-3, 0x1.5556f2p-5, 0x1.12256p-7, 0x1.6b9ca6p-10};
/* (exp(r) - 1 - r) / r^2, for |r| up to log(2) / 32 */
static const real SHORT_EXP_SERIES[] = {
    0x1.00022p-1, 0x1.55563ap-3};
/* 2^(j / 16) */
static const real POWER_HEADS[] = {
    0x1p+0, 0x1.0b5586p+0, 0x1.172b84p+0, 0x1.2387a6p+0, 0x1.306fep+0, 0x1.3dea64p+0, 0x1.4bfdaep+0,
    0x1.5ab07ep+0, 0x1.6a09e6p+0, 0x1.7a1148p+0, 0x1.8ace54p+0, 0x1.9c4918p+0, 0x1.ae89fap+0,
    0x1.c199bep+0, 0x1.d5818ep+0, 0x1.ea4afap+0};
/* what those lack, as a share */
static const real POWER_TAILS[] = {
    0x0p+0, 0x1.8d96d4p-25, -0x1.9c0c22p-27, 0x1.964904p-25, 0x1.125002p-25, 0x1.370be4p-25,
    -0x1.0a355p-25, -0x1.00d8acp-27, 0x1.26055cp-26, -0x1.05cb44p-25, 0x1.67a1cap-28,
    0x1.a3b5e4p-28, -0x1.f9c304p-27, -0x1.6961b4p-28, -0x1.a5217cp-28, 0x1.61428ep-28};
/* (2 atanh(s) - 2s) / s^3 in s^2, for |s| up to 1/5 */
static const real ATANH_SERIES[] = {
    0x1.5555b4p-1, 0x1.992aa8p-2, 0x1.36eccp-2};
/* log10(2) in parts, the first with exact products with exponents */
static const real LOG10_2[] = {
    0x1.344p-2, 0x1.3509f6p-18};
/* at j mod 16 for j from 15 to 30, a short number near 20 / j */
static const real INVERSES[] = {
    0x1.4p+0, 0x1.3p+0, 0x1.2p+0, 0x1.1p+0, 0x1p+0, 0x1.e8p-1, 0x1.dp-1, 0x1.cp-1, 0x1.a8p-1,
    0x1.98p-1, 0x1.88p-1, 0x1.78p-1, 0x1.7p-1, 0x1.6p-1, 0x1.58p-1, 0x1.5p+0};
/* minus their logarithms, cut short */
static const real LOG_HEADS[] = {
    -0x1.c9p-3, -0x1.5ffp-3, -0x1.e27p-4, -0x1.f0ap-5, 0x0p+0, 0x1.894p-5, 0x1.933p-4, 0x1.1178p-3,
    0x1.824p-3, 0x1.d1p-3, 0x1.1178p-2, 0x1.3c24p-2, 0x1.522cp-2, 0x1.7fbp-2, 0x1.973cp-2,
    -0x1.1674p-2};
/* what those lack */
static const real LOG_TAILS[] = {
    0x1.070cacp-20, -0x1.83853cp-18, -0x1.db8abcp-22, -0x1.86008cp-20, 0x0p+0, 0x1.54294p-18,
    0x1.797566p-18, 0x1.d044fcp-20, -0x1.f4d572p-18, 0x1.bf932ap-18, 0x1.d044fcp-19, 0x1.277334p-18,
    -0x1.1f8c76p-18, -0x1.7109fap-20, -0x1.cbcecap-18, -0x1.cababap-18};
/* (log(1 + r) - r + r^2 / 2) / r^3, for r from -0.032 to 0.041 */
static const real LOG_SERIES[] = {
    0x1.55555p-2, -0x1.0000aap-2, 0x1.9a0dccp-3, -0x1.4facfap-3};
/* (sin(r) / r - 1) / r^2 in r^2, for |r| up to pi / 4 */
static const real SINE_SERIES[] = {
    -0x1.555544p-3, 0x1.1106c6p-7, -0x1.991c34p-13};
/* (cos(r) - 1) / r^2 in r^2, for |r| up to pi / 4 */
static const real COSINE_SERIES[] = {
    -0x1.ffffbp-2, 0x1.553df8p-5, -0x1.64365cp-10};
/* (r cot(r) - 1) / r^2 in r^2, for |r| up to pi / 4 */
static const real COTANGENT_SERIES[] = {
    -0x1.555542p-2, -0x1.6c28eap-6, -0x1.12c1p-9, -0x1.045772p-12};
/* (asin(s) - s) / s^3 in s^2, for |s| up to 0.5 */
static const real ASIN_SERIES[] = {
    0x1.5555c8p-3, 0x1.330204p-4, 0x1.747bb8p-5, 0x1.8c3e4cp-6, 0x1.595c6ap-5};
/* (atan(s) - s) / s^3 in s^2, for |s| up to 1 */
static const real ATAN_SERIES[] = {
    -0x1.5554dcp-2, 0x1.9978ecp-3, -0x1.230a96p-3, 0x1.b4dee4p-4, -0x1.3551bep-4, 0x1.61f22ep-5,
    -0x1.0c1e1ep-6, 0x1.7eb786p-9};
/* -log(erfc(s)) / s, for s from 0 to 4 */
static const real ERF_SERIES[] = {
    0x1.20dd76p+0, 0x1.45f266p-1, 0x1.a534b8p-4, -0x1.3dfe04p-6, 0x1.9b93e2p-12, 0x1.11328p-10,
    -0x1.0bacdcp-12, 0x1.6baf46p-19, 0x1.2f9272p-18};
/* pi / 2 in parts */
static const real HALF_PI[] = {
    0x1.921fb4p+0, 0x1.4442dp-24, 0x1.846988p-48};
/* the same, in parts whose products are exact */
static const real HALF_PI_SHORT[] = {
    0x1.92p+0, 0x1.fb4p-12, 0x1.444p-24, 0x1.68cp-39, 0x1.1a6262p-54};
#else
/* (exp(r) - 1 - r) / r^2, for |r| up to log(2) / 2 */
static const real EXP_SERIES[] = {
    0x1.0000000000005p-1, 0x1.555555555554cp-3, 0x1.5555555552222p-5, 0x1.111111111576dp-7,
    0x1.6c16c17ee2f32p-10, 0x1.a01a01844ed91p-13, 0x1.a019a773acf4cp-16, 0x1.71de6bc1329dp-19,
    0x1.28a1d62d98b69p-22, 0x1.ae91f5ad91d9bp-26};
/* (exp(r) - 1 - r) / r^2, for |r| up to log(2) / 32 */
static const real SHORT_EXP_SERIES[] = {
    0x1.fffffffffffb8p-2, 0x1.555555548ebf3p-3, 0x1.5555555907041p-5, 0x1.11123b460ab66p-7,
    0x1.6c14bfa4d4177p-10};
/* 2^(j / 16) */
static const real POWER_HEADS[] = {
    0x1p+0, 0x1.0b5586cf9890fp+0, 0x1.172b83c7d517bp+0, 0x1.2387a6e756238p+0, 0x1.306fe0a31b715p+0,
    0x1.3dea64c123422p+0, 0x1.4bfdad5362a27p+0, 0x1.5ab07dd485429p+0, 0x1.6a09e667f3bcdp+0,
    0x1.7a11473eb0187p+0, 0x1.8ace5422aa0dbp+0, 0x1.9c49182a3f09p+0, 0x1.ae89f995ad3adp+0,
    0x1.c199bdd85529cp+0, 0x1.d5818dcfba487p+0, 0x1.ea4afa2a490dap+0};
/* what those lack, as a share */
static const real POWER_TAILS[] = {
    0x0p+0, 0x1.79aa65d837b6dp-54, -0x1.01b15eaa59348p-55, 0x1.68efde3a8a894p-54,
    0x1.34d754db0abb6p-55, 0x1.59f48a72a4c6dp-55, 0x1.690cebb7aafbp-56, 0x1.063e1e21c5409p-54,
    -0x1.3b3efbf5e2228p-54, -0x1.b32dcb94da51dp-56, 0x1.db72fc1f0eab4p-55, 0x1.1affc2b91ce27p-56,
    0x1.c1a7792cb3387p-55, 0x1.36eae30af0cb3p-56, 0x1.4a385a63d07a7p-56, -0x1.ff7128fd391fp-55};
/* (2 atanh(s) - 2s) / s^3 in s^2, for |s| up to 1/5 */
static const real ATANH_SERIES[] = {
    0x1.5555555555776p-1, 0x1.99999998f0b5fp-2, 0x1.249249b22aaf1p-2, 0x1.c71c015f668cep-3,
    0x1.7474e3772ffb7p-3, 0x1.3852c967e573p-3, 0x1.3abe89cb583a7p-3};
/* log10(2) in parts, the first with exact products with exponents */
static const real LOG10_2[] = {
    0x1.34413509f78p-2, 0x1.fef311f12b358p-46};
/* at j mod 16 for j from 15 to 30, a short number near 20 / j */
static const real INVERSES[] = {
    0x1.4p+0, 0x1.3p+0, 0x1.2p+0, 0x1.1p+0, 0x1p+0, 0x1.e8p-1, 0x1.dp-1, 0x1.cp-1, 0x1.a8p-1,
    0x1.98p-1, 0x1.88p-1, 0x1.78p-1, 0x1.7p-1, 0x1.6p-1, 0x1.58p-1, 0x1.5p+0};
/* minus their logarithms, cut short */
static const real LOG_HEADS[] = {
    -0x1.c8ff7c79aap-3, -0x1.5ff3070a7ap-3, -0x1.e27076e2bp-4, -0x1.f0a30c0118p-5, 0x0p+0,
    0x1.894aa149f8p-5, 0x1.9335e5d594p-4, 0x1.1178e8227ep-3, 0x1.823c16551ap-3, 0x1.d1037f2656p-3,
    0x1.1178e8227ep-2, 0x1.3c25277333p-2, 0x1.522ae0738ap-2, 0x1.7fafa3bd81p-2, 0x1.973a343135p-2,
    -0x1.1675cababap-2};
/* what those lack */
static const real LOG_TAILS[] = {
    0x1.7794f689f8434p-45, 0x1.8586f183bebf2p-44, 0x1.a342c2af0003cp-45, 0x1.d599e83368e91p-45,
    0x0p+0, 0x1.9a19a8be97661p-44, 0x1.3115c3abd47dap-45, 0x1.1ef78ce2d07f2p-45,
    0x1.e0ddb9a631e83p-46, -0x1.84a7e75b6f6e4p-47, 0x1.1ef78ce2d07f2p-44, 0x1.83b54b606bd5cp-46,
    0x1.ebe708164c759p-45, 0x1.46fb79bf6d4cbp-44, 0x1.ab73b16bf4984p-44, -0x1.8380e731f55c4p-44};
/* (log(1 + r) - r + r^2 / 2) / r^3, for r from -0.032 to 0.041 */
static const real LOG_SERIES[] = {
    0x1.555555555554fp-2, -0x1.ffffffffffefp-3, 0x1.99999999b5d9fp-3, -0x1.555555577f8d8p-3,
    0x1.249247ed90676p-3, -0x1.ffffd0421686ep-4, 0x1.c726e976b2cd6p-4, -0x1.9a7164c6ec3d7p-4,
    0x1.652636570eb6fp-4};
/* (sin(r) / r - 1) / r^2 in r^2, for |r| up to pi / 4 */
static const real SINE_SERIES[] = {
    -0x1.5555555555548p-3, 0x1.111111110f73p-7, -0x1.a01a019be920bp-13, 0x1.71de35552a6a2p-19,
    -0x1.ae5e4b8334ff5p-26, 0x1.5d8b55742448p-33};
/* (cos(r) - 1) / r^2 in r^2, for |r| up to pi / 4 */
static const real COSINE_SERIES[] = {
    -0x1.fffffffffff95p-2, 0x1.555555554ef8dp-5, -0x1.6c16c163f87dbp-10, 0x1.a019f80ca985dp-16,
    -0x1.27df3fa4cbb5ap-22, 0x1.1b89b689ec0c7p-29};
/* (r cot(r) - 1) / r^2 in r^2, for |r| up to pi / 4 */
static const real COTANGENT_SERIES[] = {
    -0x1.555555555556bp-2, -0x1.6c16c16c1164bp-6, -0x1.1566abc3bb347p-9, -0x1.bbd776be694b6p-13,
    -0x1.66a969ff28c03p-16, -0x1.2272bc19e656dp-19, -0x1.d8c437d274b23p-23, -0x1.6938157444d8p-26,
    -0x1.aa87423260d4cp-29};
/* (asin(s) - s) / s^3 in s^2, for |s| up to 0.5 */
static const real ASIN_SERIES[] = {
    0x1.555555555539p-3, 0x1.333333336e83cp-4, 0x1.6db6db4277c8fp-5, 0x1.f1c72c39eb611p-6,
    0x1.6e89f42774092p-6, 0x1.1c6be33649e55p-6, 0x1.c6fda0c7bd053p-7, 0x1.8ec3e17b6bf4p-7,
    0x1.abc73563ed179p-8, 0x1.3ffa850ec7478p-6, -0x1.09dcc4b8e26cbp-6, 0x1.0570db0cee46bp-5};
/* (atan(s) - s) / s^3 in s^2, for |s| up to 1 */
static const real ATAN_SERIES[] = {
    -0x1.5555555555526p-2, 0x1.99999999955b3p-3, -0x1.249249237f52ap-3, 0x1.c71c717fce268p-4,
    -0x1.745d11ae5e38cp-4, 0x1.3b1366993b5f5p-4, -0x1.110e51205e504p-4, 0x1.e1bba629ad8fbp-5,
    -0x1.ae5e71ce3ba8ep-5, 0x1.82dad50d9ac31p-5, -0x1.59a3fa0b8d332p-5, 0x1.2c2e5558b672cp-5,
    -0x1.e9f9fe9a0303bp-6, 0x1.683cc0bf1a39ap-6, -0x1.c78fcda65231fp-7, 0x1.d7b93e37c6563p-8,
    -0x1.7a39c701ebf8cp-9, 0x1.b3fb25dcc40f7p-11, -0x1.3f36b1b4355efp-13, 0x1.bbee61fb15a3p-17};
/* -log(erfc(s)) / s, for s from 0 to 6 */
static const real ERF_SERIES[] = {
    0x1.20dd750429b6dp+0, 0x1.45f306dc9c8cfp-1, 0x1.a4f4e2a1aa702p-4, -0x1.39668590be918p-6,
    -0x1.b6b6a0dee3677p-13, 0x1.bca6912cbb51ap-10, -0x1.35663612b8dacp-11, 0x1.b298d0a4f7542p-16,
    0x1.0e3425247fe06p-14, -0x1.f03a77948884ap-16, 0x1.a9bef1f19b771p-19, 0x1.a42d51e2771dfp-19,
    -0x1.112bcb0b0d0b3p-19, 0x1.31b65940bbe19p-21, -0x1.7db9369783bbfp-27, -0x1.1b56f54b1669ep-24,
    0x1.29b6af44e2995p-25, -0x1.72c7dfa8c8c29p-27, 0x1.44e0be4c764b2p-29, -0x1.9dfd104f30d69p-32,
    0x1.7ac598ce56bd2p-35, -0x1.d9e0de6887d56p-39, 0x1.6bdba0ba382dap-43, -0x1.02f0e77ae35f9p-48};
/* pi / 2 in parts */
static const real HALF_PI[] = {
    0x1.921fb54442d18p+0, 0x1.1a62633145c06p-54, 0x1.c1cd129024e08p-107};
/* the same, in parts whose products are exact */
static const real HALF_PI_SHORT[] = {
    0x1.921fb544p+0, 0x1.0b4611a6p-34, 0x1.3198a2ep-69, 0x1.b839a252049c1p-104};
#endif

#endif
