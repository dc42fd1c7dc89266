# SPDX-License-Identifier: GPL-2.0
%YAML 1.2
---
$id: http://devicetree.org/schemas/sluice.yaml#
$schema: http://devicetree.org/meta-schemas/core.yaml#

title: Watermark interrupt of a CoreSight ETR

maintainers:
  - The Sluice project

description: |
  Additions to the arm,coresight-tmc and arm,coresight-cti bindings, which have
  no interrupts. They are not upstream, and the upstream schemas reject them.
  Without them Sluice runs from its timer.

  An ETR with an interrupt of its own (SoC-600) lists it in its node.

  Otherwise the route starts at the CTI that has a trig-conns child whose
  arm,cs-dev-assoc is the ETR and whose arm,trig-in-types include SNK_FULL. It
  ends at any CTI with the same arm,cti-ctm-id that has arm,trig-out-irqs.

select:
  properties:
    compatible:
      contains:
        enum:
          - arm,coresight-cti
          - arm,coresight-tmc
  required:
    - compatible

properties:
  interrupts:
    description:
      On an ETR, the buffer interrupt. On a CTI, the interrupts that its trigger
      outputs drive. Each must be level-sensitive. The CTI of a CPU may have a
      PPI, which must then be the same for every CPU. All others are SPIs.
    minItems: 1
    maxItems: 9

  arm,trig-out-irqs:
    $ref: /schemas/types.yaml#/definitions/uint32-array
    description:
      For each entry of a CTI's interrupts, the number of the trigger output that
      drives it. On the CTI of a CPU this must be 2, and any other is ignored.
    minItems: 1
    maxItems: 9
    items:
      maximum: 31

dependencies:
  arm,trig-out-irqs: [ interrupts ]

additionalProperties: true

examples:
  - |
    #include <dt-bindings/interrupt-controller/arm-gic.h>

    cti@b200000 {
        compatible = "arm,coresight-cti-v8-arch", "arm,coresight-cti", "arm,primecell";
        reg = <0xb200000 0x1000>;
        clocks = <&apb_pclk>;
        clock-names = "apb_pclk";
        cpu = <&cpu0>;

        interrupts = <GIC_SPI 184 IRQ_TYPE_LEVEL_HIGH>;
        arm,trig-out-irqs = <2>;
    };
