// Package rules makes the cluster's decisions, each as a function of its arguments. It reads no file,
// network or clock, takes no lock and writes no log. Its callers gather the facts and act on the result.
//
//   - Leaders: [Candidate] stands for election, [Successor] is handed leadership, and [PlanTakeover]
//     says where each recording goes on.
//   - Messages: [Commit] says what is acknowledged, and [CommitAfterCatalog] what a new span leaves of that.
//   - Trust: [TrustedAgain] lifts a suspicion, and [JudgeTear] says whether a torn tail raises one.
//   - Full disks: [Admit] lets a leader take an append, and [GivesWay] makes it hand leadership over.
//   - Members: [Enter] finds a seat, [JudgeJoin] and [JudgeRemoval] begin a change, [NextChange] carries
//     it out, and [JudgeMemories] lets a restored directory vote again.
//   - Files: [RetainFrom] says what retention deletes, and [NextAttach] how an attach goes on.
//   - What users see: [Range], [Describe] and [Status].
//
// Every majority is counted in quorum.go.
package rules
