package cluster

import (
	"net/http"
	"net/http/pprof"
	"path"
)

const (
	healthPath   = "/healthz"
	readyPath    = "/readyz"
	metricsPath  = "/metrics"
	profilesPath = "/debug/pprof/"
)

// webRoutes are for browsers, monitoring and curl.
func (m *member) webRoutes() []route {
	const get = http.MethodGet
	vitals := &examiner{member: m}
	return []route{
		{get, healthPath, probe(m.checkAlive)},
		{get, readyPath, probe(vitals.checkReady)},
		{get, profilesPath, http.HandlerFunc(serveProfile)},
	}
}

// answersWhileStarting reports whether a route is of use on a member that has not entered its cluster.
func answersWhileStarting(path string) bool {
	return path == healthPath || path == metricsPath || path == profilesPath
}

// serveProfile leaves out the command line, which may hold a secret.
func serveProfile(w http.ResponseWriter, r *http.Request) {
	switch path.Base(r.URL.Path) {
	case "profile":
		pprof.Profile(w, r)
	case "trace":
		pprof.Trace(w, r)
	default:
		pprof.Index(w, r)
	}
}
