package cluster

import (
	"strings"

	"github.com/tapedeck/tapedeck/cluster/internal/access"
	"github.com/tapedeck/tapedeck/cluster/internal/api"
)

// routeRoles is the least role for each route, by its pattern. Whatever is under api.PeerPrefix needs
// a member, and any other route that is missing here is refused to everyone.
var routeRoles = map[string]access.Role{
	"GET " + healthPath: access.Anyone,
	"GET " + readyPath:  access.Anyone,

	"/":                           access.Read, // which answers that there is no such route
	"GET " + pagePath:             access.Read,
	"GET " + metricsPath:          access.Read,
	"GET " + api.HelloPath:        access.Read,
	"GET " + api.StatusPath:       access.Read,
	"GET " + api.RecordingsPath:   access.Read,
	"GET " + api.RecordingPath:    access.Read,
	"GET " + api.PositionPath:     access.Read,
	"GET " + api.SegmentsPath:     access.Read,
	"GET " + api.RetentionPath:    access.Read,
	"POST " + api.LeasePath:       access.Read, // so that a backup needs no right to write
	"GET " + messagesPath:         access.Read,
	"GET " + api.EventsPath:       access.Read,
	"GET " + api.ProducersPath:    access.Read,
	"GET " + api.ReplaysPath:      access.Read,
	"GET " + api.ReplicationsPath: access.Read,
	"GET " + api.ReplayPath:       access.Read,

	"POST " + api.RecordingsPath: access.Write,
	"POST " + api.StopPath:       access.Write,
	"POST " + api.ExtendPath:     access.Write,
	"POST " + messagesPath:       access.Write,
	"POST " + api.ClaimPath:      access.Write,
	"POST " + api.SetHoldPath:    access.Write,
	"POST " + api.ReleasePath:    access.Write,
	"POST " + api.DeliverPath:    access.Write,
	"POST " + api.TakePath:       access.Write,
	"POST " + api.BoundPath:      access.Write,
	"POST " + api.FinishPath:     access.Write,
	"GET " + api.PublishPath:     access.Write,

	"POST " + api.AttachPath:          access.Admin,
	"POST " + api.MigratePath:         access.Admin,
	"POST " + api.TruncatePath:        access.Admin,
	"POST " + api.PurgePath:           access.Admin,
	"POST " + api.VerifyPath:          access.Admin,
	"POST " + api.RenamePath:          access.Admin,
	"POST " + api.RetentionPath:       access.Admin,
	"POST " + api.DetachPath:          access.Admin,
	"POST " + api.PurgeSegmentsPath:   access.Admin,
	"POST " + api.DeleteDetachedPath:  access.Admin,
	"POST " + api.StopReplaysPath:     access.Admin,
	"POST " + api.ReplicationsPath:    access.Admin,
	"POST " + api.StopReplicationPath: access.Admin,
	"GET " + api.SuccessorPath:        access.Admin,
	"POST " + api.TransferPath:        access.Admin,
	"POST " + api.RemoveMemberPath:    access.Admin,
	"POST " + api.ReplaceMemberPath:   access.Admin,
	"POST " + api.AcceptLossPath:      access.Admin,
	"POST " + api.RevokePath:          access.Admin,
	"GET " + profilesPath:             access.Admin,
}

// roleFor takes the pattern that the router matched, so that no spelling of a path gets a lesser role.
func roleFor(pattern string) (role access.Role, stated bool) {
	if isPeerRoute(pattern) {
		return access.Member, true
	}
	role, stated = routeRoles[pattern]
	return role, stated
}

func isPeerRoute(pattern string) bool {
	_, path, _ := strings.Cut(pattern, " ")
	return strings.HasPrefix(path, api.PeerPrefix)
}
