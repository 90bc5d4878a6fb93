package main

import (
	"context"
	"syscall"
)

func init() {
	sides := []side{tapedeckSide, jetStreamSide}
	speedSuite.trials = append(speedSuite.trials,
		trial{sides: sides, measure: failover("kill", syscall.SIGKILL), released: true, rows: []row{{
			ID: "kill", Title: "Pause after the leader is killed", Unit: "ms", Chart: true, WithTLS: "kill-tls",
			Targets: []target{{theirs, atMost, 1. / 50}},
		}}},
		trial{sides: sides, measure: failover("freeze", syscall.SIGSTOP), released: true, rows: []row{{
			ID: "freeze", Title: "Pause after the leader freezes", Unit: "ms",
			Targets: []target{{lastRelease, atMost, 0.6}, {theirs, atMost, 1. / 6}},
		}}},
	)
}

func failover(id string, signal syscall.Signal) func(context.Context, *sample, system) error {
	return on(func(ctx context.Context, s *sample, sys survivor) error {
		if err := sys.reset(ctx, small); err != nil {
			return err
		}
		longest, victim, err := pause(ctx, s, sys, signal)
		if err != nil {
			return err
		}
		victim.kill()
		// JetStream's caller checks each sequence number instead: a consumer may be placed on the dead member.
		if s.side != theirs {
			if _, err := sys.replay(ctx); err != nil {
				return err
			}
		}
		s.put(id, longest)
		return nil
	})
}
