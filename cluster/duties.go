package cluster

// duties lists what a leader does for as long as its epoch lasts. Each returns when e.ctx ends.
func (e *epoch) duties() []func() {
	return []func(){e.takeOver, e.driveMembership, e.enforceRetention, e.runReplications}
}
