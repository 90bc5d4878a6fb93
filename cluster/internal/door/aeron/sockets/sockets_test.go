package sockets

import (
	"errors"
	"net/netip"
	"strings"
	"testing"

	"github.com/rs/zerolog"

	"github.com/tapedeck/tapedeck/archive/fault"
	"github.com/tapedeck/tapedeck/cluster/internal/admission"
	"github.com/tapedeck/tapedeck/cluster/internal/door/aeron/policy"
)

func TestSocketsFitTheLimitOnOpenFiles(t *testing.T) {
	const limit = 128
	rules, err := policy.New(t.Context(), policy.Settings{Listen: "127.0.0.1:8010"}) // which is never bound
	if err != nil {
		t.Fatal(err)
	}
	descriptors := admission.NewDescriptors(func() int { return limit }, zerolog.Nop())
	defer descriptors.Close()
	pool := &Pool{Policy: rules, Descriptors: descriptors}

	fill := func() (opened int) {
		for ; opened < limit; opened++ {
			// Those that do not suit are closed again, and must not stay counted.
			lease, err := pool.OpenSuitable(func(port uint16) bool { return port%4 == 0 })
			if err != nil {
				explained := CannotBind(netip.AddrPortFrom(rules.Address(), 20000), err)
				if !errors.Is(explained, fault.Limit) || !strings.Contains(explained.Error(), "128 open files") {
					t.Errorf("the refusal is %v", explained)
				}
				break
			}
			defer lease.Release()
			again, err := pool.Open(lease.Socket.Address().Port())
			if err != nil {
				t.Fatalf("a share of an open socket: %v", err)
			}
			again.Release()
		}
		return opened
	}
	if first, second := fill(), fill(); first != 7 || second != first {
		t.Errorf("%d sockets fit, and then %d; want 7 each time", first, second)
	}
	if len(descriptors.Troubles()) == 0 {
		t.Error("status would not name the shortage")
	}
}
