package peer

import "github.com/tapedeck/tapedeck/cluster/internal/api"

// onlyAsks reports whether a call changes nothing, so that it may be sent again when its connection turns
// out to be dead. Any other call then fails, and its caller decides.
func onlyAsks(path string) bool {
	switch path {
	case api.PingPath, api.ReportPath, api.MemoryPath, api.SurveyPath, api.DetachedPath, api.ActivityPath,
		api.SourceViewsPath, api.IndexPath, api.ResolvePath, api.FindFramesPath, api.StoredPath,
		api.AeronPositionsPath, api.SeeStorePath, api.ObjectIndexPath, api.MomentPath:
		return true
	}
	return false
}
