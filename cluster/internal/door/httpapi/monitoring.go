package httpapi

import (
	"io"
	"net/http"
	"net/http/pprof"
	"strconv"
	"strings"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/collectors"
	"github.com/prometheus/client_golang/prometheus/promhttp"

	"github.com/tapedeck/tapedeck/cluster/internal/access"
	"github.com/tapedeck/tapedeck/cluster/internal/api"
	"github.com/tapedeck/tapedeck/cluster/internal/door/httpapi/page"
	"github.com/tapedeck/tapedeck/cluster/internal/monitor"
	"github.com/tapedeck/tapedeck/cluster/internal/service"
	"github.com/tapedeck/tapedeck/consensus/raftstate"
)

// serveHello answers even before the member belongs to a cluster, since founders find each other by it.
func (d *Door) serveHello(w http.ResponseWriter, r *http.Request) error {
	answerJSON(d, w, r, func(r *http.Request, _ api.None) (api.Hello, error) {
		parts := d.parts.Load()
		if parts == nil {
			return d.Self.Hello(), nil
		}
		var after *raftstate.Term
		if term, err := strconv.ParseUint(r.URL.Query().Get("after"), 10, 64); err == nil {
			after = new(raftstate.Term(term))
		}
		return parts.Service.Hello(r.Context(), callerOf(r), after)
	})
	return nil
}

// serveHealth passes a member that is starting, since restarting it would not help.
func (d *Door) serveHealth(w http.ResponseWriter, _ *http.Request) error {
	if parts := d.parts.Load(); parts != nil {
		return answerProbe(w, parts.Monitor.CheckAlive())
	}
	return answerProbe(w, nil)
}

func (d *Door) serveReady(w http.ResponseWriter, r *http.Request) error {
	return answerProbe(w, d.parts.Load().Monitor.CheckReady(r.Context()))
}

func answerProbe(w http.ResponseWriter, failure error) error {
	w.Header().Set("Cache-Control", "no-store")
	if failure == nil {
		_, _ = io.WriteString(w, "ok\n")
	}
	return failure
}

// newMetrics has a registry of its own, since one process may run several members.
func (d *Door) newMetrics(viewer access.Caller) prometheus.Gatherer {
	started := func() *monitor.Monitor {
		if parts := d.parts.Load(); parts != nil {
			return parts.Monitor
		}
		return nil
	}
	registry := prometheus.NewRegistry()
	registry.MustRegister(monitor.Metrics{Self: d.Self, Credentials: d.Credentials, Started: started, Viewer: viewer})
	if !viewer.Scoped() {
		registry.MustRegister(collectors.NewGoCollector())
		registry.MustRegister(collectors.NewProcessCollector(collectors.ProcessCollectorOpts{}))
	}
	return registry
}

func (d *Door) serveMetrics(w http.ResponseWriter, r *http.Request) error {
	seen := d.metrics
	if viewer := callerOf(r).Caller; viewer.Scoped() {
		seen = d.newMetrics(viewer)
	}
	promhttp.HandlerFor(seen, promhttp.HandlerOpts{}).ServeHTTP(w, r)
	return nil
}

// servePage serves the status page and, at "?activity", the leader's totals that its charts are drawn from.
func (d *Door) servePage(w http.ResponseWriter, r *http.Request) error {
	if r.URL.Query().Has("activity") && d.parts.Load() != nil {
		return d.onLeader(plain((*service.Service).Activity), w, r)
	}
	page.Serve(w)
	return nil
}

// serveProfile leaves out the command line, which may hold a secret.
func (*Door) serveProfile(w http.ResponseWriter, r *http.Request) error {
	if err := callerOf(r).Needs(access.Admin); err != nil {
		return err
	}
	switch strings.TrimPrefix(r.URL.Path, profilesPath) {
	case "profile":
		pprof.Profile(w, r)
	case "trace":
		pprof.Trace(w, r)
	default:
		pprof.Index(w, r)
	}
	return nil
}
