package cluster

import (
	"net/http"
	"net/http/pprof"
	"path"
	"slices"

	"github.com/tapedeck/tapedeck/cluster/internal/api"
)

const (
	pagePath     = "/{$}"
	healthPath   = "/healthz"
	readyPath    = "/readyz"
	metricsPath  = "/metrics"
	profilesPath = "/debug/pprof/"
	messagesPath = api.RecordingPath + "/messages"
	storedPath   = api.PeerPrefix + "stored"
)

// webRoutes are for browsers, monitoring and curl.
func (m *member) webRoutes() []route {
	const get, post = http.MethodGet, http.MethodPost
	vitals, messages := &examiner{member: m}, newGateway(m)
	return []route{
		{get, pagePath, m.pageHandler()},
		{get, healthPath, probe(m.checkAlive)},
		{get, readyPath, probe(vitals.checkReady)},
		{get, metricsPath, metricsHandler(vitals)},
		{get, profilesPath, http.HandlerFunc(serveProfile)},
		{get, messagesPath, orRefuse(messages.replay)},
		{post, messagesPath, orRefuse(messages.publish)},
		{post, storedPath, led(m, (*epoch).findStored)},
	}
}

// answersWhileStarting reports whether a route is of use on a member that has not entered its cluster.
func answersWhileStarting(path string) bool {
	return slices.Contains([]string{pagePath, healthPath, metricsPath, profilesPath, api.MemoryPath}, path)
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
