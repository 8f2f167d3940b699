## A grid of lots, each with a car that has to stop in its bay. Without a trainer, the arrow keys drive them.
extends Node2D

const Lot = preload("res://lot.gd")
const Trainer = preload("res://trainer.gd")
const COLUMNS = 6
const ROWS = 3
const TICKS_PER_STEP = 8

var lots := []
var trainer := Trainer.new()
var ticks := 0


func _ready() -> void:
	seed(Trainer.argument("env_seed", 1))
	for index in COLUMNS * ROWS:
		var lot := Lot.new()
		lot.position = (Vector2(index % COLUMNS, floori(index / float(COLUMNS))) + Vector2(0.5, 0.5)) * Lot.SIDE
		add_child(lot)
		lots.append(lot)
	trainer.dial(lots)
	set_process(DisplayServer.get_name() != "headless")  # Drawing would take most of the time.


func _process(_delta: float) -> void:
	for lot in lots:
		lot.queue_redraw()


func _physics_process(delta: float) -> void:
	if ticks % TICKS_PER_STEP == 0:
		if not trainer.is_there:
			play_by_keys()
		elif not trainer.serve():
			set_physics_process(false)
			get_tree().quit()
	ticks += 1
	for lot in lots:
		lot.drive(delta)


func play_by_keys() -> void:
	var gear := Lot.Gear.BRAKE
	if Input.is_action_pressed("ui_up"):
		gear = Lot.Gear.HIGH if Input.is_key_pressed(KEY_SHIFT) else Lot.Gear.LOW
	elif Input.is_action_pressed("ui_down"):
		gear = Lot.Gear.REVERSE
	for lot in lots:
		lot.act({"steer": [Input.get_axis("ui_left", "ui_right")], "gear": gear})
		if lot.is_over():
			lot.restart()
