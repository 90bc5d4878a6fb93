// Package sim runs whole clusters in one test process, and injects faults into them.
//
// The members are the real ones, started with cluster.Run, and so are Raft and the Go client. Only
// their machine is simulated. Time is that of testing/synctest: it stands still while anything runs,
// and jumps when everything waits. The network (package memnet) behaves like TCP. Each member has a
// disk in memory (crashfs.Disk) that keeps unsynced data through a kill, and loses any part of it in
// a power loss. The two bbolt files are real files, and every commit to them survives. So that a disk can
// take time, TestMain builds the members with the locks of package durable.
//
// A round is the life of a cluster of three or five and its standby, under TLS and the load of package
// workload: producers at each sync level, readers, consumers, an Aeron application, callers without
// rights, and operators who stop, extend, roll, truncate and purge. It ends with the loss of the
// primary site. Its seed picks
// some kinds of fault, and then the faults, their timing and the load. It does not fix the order in
// which goroutines run, and so neither who leads: a failure may take several runs to come back.
//
// A round is a series of episodes. In each, faults overlap. Some are aimed at a takeover in
// progress, some strike just before a call to the disk, and some follow a script, such as one in which the
// only members that hold a message fail one after another. Then all is healed. Synced data is only ever
// damaged or lost on a fixed minority of the members.
//
// The simulation demands that:
//
//   - every channel takes messages and every recording can be read while faults last, if they touch
//     only a minority and leave each of those dead, out of space, cut off from all the others or sick;
//   - in a trial, which is one sickness on a healthy cluster, no producer or following reader waits long;
//   - no member exits without a cause;
//   - the cluster is healthy after each healing, helped only by accepting a loss that the faults explain;
//   - package check finds no broken promise in all that the clients were told, or in each member's
//     final copy;
//   - each member of the standby ends up equal to its source;
//   - nothing is left running at the end.
//
// A pause of a process, a failing disk and a disk that lies are left to the campaign in tests/chaos.
// In place of a pause, one member may have slower timers, and so lead on after it has been replaced.
package sim
