## The game's end of the connection, so that this example needs nothing else.
## In a game of your own, the RL Agents plugin does this.
extends RefCounted

var is_there := false
var peer := StreamPeerTCP.new()
var agents := []
var awaited := ""  # the answer that the trainer is owed, once the game has moved on a step


## The number in the game's argument --name=N.
static func argument(name: String, otherwise: int) -> int:
	for text in OS.get_cmdline_args():
		if text.begins_with("--%s=" % name):
			return text.get_slice("=", 1).to_int()
	return otherwise


func dial(its_agents: Array) -> void:
	agents = its_agents
	peer.connect_to_host("127.0.0.1", argument("port", 11008))
	while peer.get_status() == StreamPeerTCP.STATUS_CONNECTING:
		peer.poll()
	is_there = peer.get_status() == StreamPeerTCP.STATUS_CONNECTED
	if is_there:
		peer.set_no_delay(true)


## Answers the trainer until it wants time to pass. False if it has gone.
func serve() -> bool:
	if awaited:
		write(report(awaited))
		awaited = ""
	while not awaited:
		var request := read()
		match request.get("type", "close"):
			"env_info":
				write(describe())
			"reset":
				for agent in agents:
					agent.restart()
				awaited = "reset"
			"action":
				for index in agents.size():
					agents[index].act(request["action"][index])
				awaited = "step"
			"close":
				return false
	return true


func describe() -> Dictionary:
	return {
		"type": "env_info",
		"n_agents": agents.size(),
		"observation_space": agents.map(func(agent): return agent.OBSERVATIONS),
		"action_space": agents.map(func(agent): return agent.ACTIONS),
		"agent_policy_names": agents.map(func(_agent): return "driver"),
	}


func report(type: String) -> Dictionary:
	var message := {"type": type, "obs": [], "reward": [], "done": [], "info": []}
	for agent in agents:
		var info := {}
		message["reward"].append(agent.reward)
		message["done"].append(agent.is_over())
		agent.reward = 0.0
		if agent.is_over():
			# With the first two, running out of time is not taken for a failure.
			info["terminal_observation"] = agent.observe()
			info["TimeLimit.truncated"] = not agent.has_parked()
			info["is_success"] = agent.has_parked()
			agent.restart()
		message["obs"].append(agent.observe())
		message["info"].append(info)
	return message


## A frame is a count of bytes, and that much JSON. Empty if the connection has closed.
func read() -> Dictionary:
	var header := peer.get_data(4)
	if header[0] != OK:
		return {}
	return JSON.parse_string(peer.get_utf8_string(header[1].decode_u32(0)))


func write(message: Dictionary) -> void:
	peer.put_utf8_string(JSON.stringify(message, "", false))  # Unsorted, since a model follows the actions' order.
