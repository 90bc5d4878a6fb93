package httpapi

import (
	"context"
	"errors"
	"net/http"
	"net/http/httptest"
	"slices"
	"strings"
	"testing"

	"github.com/rs/zerolog"

	"github.com/tapedeck/tapedeck/archive/fault"
	"github.com/tapedeck/tapedeck/archive/vfs"
	"github.com/tapedeck/tapedeck/cluster/internal/access"
	"github.com/tapedeck/tapedeck/cluster/internal/admission"
	"github.com/tapedeck/tapedeck/cluster/internal/api"
	"github.com/tapedeck/tapedeck/cluster/internal/peer"
	"github.com/tapedeck/tapedeck/cluster/internal/service"
	"github.com/tapedeck/tapedeck/cluster/internal/wait"
	"github.com/tapedeck/tapedeck/cluster/internal/wire"
	"github.com/tapedeck/tapedeck/transport"
)

// unstartedDoor belongs to a member that has no credentials, and none of its later parts.
func unstartedDoor(t *testing.T) *Door {
	t.Helper()
	self := &peer.Self{Name: "n1", Life: wait.NewLife(t.Context())}
	t.Cleanup(func() { self.Life.End(nil) })
	credentials, err := access.LoadCredentials(access.Files{}, "", "")
	if err != nil {
		t.Fatal(err)
	}
	descriptors := admission.NewDescriptors(vfs.FileLimit, zerolog.Nop())
	t.Cleanup(descriptors.Close)
	return &Door{
		Self: self, Calls: peer.NewCalls(self), Credentials: credentials, Descriptors: descriptors, MaxRequestSize: 1 << 20,
		Limits:  admission.Limits{MaxConnections: 16, MaxHostConnections: 16, MaxReceiveMemory: 1 << 20},
		uploads: admission.NewSlots(1), downloads: admission.NewSlots(1),
	}
}

func TestRouteWithoutRoleIsRefused(t *testing.T) {
	g := unstartedDoor(t).newGate(nil)
	g.mux.HandleFunc("GET /v1/forgotten", func(http.ResponseWriter, *http.Request) { t.Error("the route was served") })
	answer := httptest.NewRecorder()
	g.ServeHTTP(answer, httptest.NewRequest(http.MethodGet, "http://localhost/v1/forgotten", nil))
	if answer.Code != http.StatusForbidden || !strings.Contains(answer.Body.String(), "no role") {
		t.Errorf("got %d %s", answer.Code, answer.Body)
	}
}

// The service has none of its parts here, so a method that went past its check of the role would crash.
func TestTheServiceRefusesALesserRoleWithoutTheGate(t *testing.T) {
	d := unstartedDoor(t)
	d.Open(Parts{Service: &service.Service{}})
	streams := []string{api.PublishPath, api.ReplayPath, api.SupplyPath}
	for _, route := range d.routes() {
		if !strings.HasPrefix(route.path, "/v1/") || route.betweenMembers() || slices.Contains(streams, route.path) {
			continue
		}
		caller := access.Caller{Name: "lesser", Role: route.role - 1}
		if route.path == api.PurgePath {
			caller.Role = access.Read // the role write may purge snapshots
		}
		ctx := context.WithValue(t.Context(), callerKey{}, caller)
		query := "time=2026-03-01T09:30:00Z"
		if route.path == api.PreviewPath {
			query = "recording=1"
		}
		r := httptest.NewRequestWithContext(ctx, route.method, "/?"+query, nil)
		r.SetPathValue("id", "1")
		answer := httptest.NewRecorder()
		if err := route.handle(d, answer, r); err != nil {
			transport.WriteError(answer, err)
		}
		if answer.Code != http.StatusForbidden {
			t.Errorf("%s with the role %s: got %d %s", route.pattern(), caller.Role, answer.Code, answer.Body)
		}
	}

	s, ctx := d.parts.Load().Service, t.Context()
	as := func(role access.Role) service.Caller { return service.Caller{Caller: access.Caller{Role: role}} }
	for name, err := range map[string]error{
		"publish":            s.Publish(ctx, as(access.Read), nil, wire.PublishOpen{}),
		"replay":             s.Replay(ctx, as(access.Anyone), nil, wire.ReplayOpen{}),
		"follow":             s.Lead(ctx, as(access.Admin), nil, wire.FollowOpen{}),
		"replay to a member": s.ReplayToMember(ctx, as(access.Admin), nil, wire.ReplayOpen{}),
		"supply a standby":   s.SupplyStandby(ctx, as(access.Write), nil, wire.SupplyOpen{}),
	} {
		if !errors.Is(err, fault.Forbidden) {
			t.Errorf("a stream to %s: got %v", name, err)
		}
	}
}
