## One agent: a car that steers, and chooses one of four gears. It has parked once it stands in the bay.
extends Node2D

enum Gear { REVERSE, BRAKE, LOW, HIGH }

const OBSERVATIONS = {"obs": {"space": "box", "size": [4]}}
const ACTIONS = {
	"steer": {"action_type": "continuous", "size": 1},
	"gear": {"action_type": "discrete", "size": 4},
}
const SIDE = 200.0
const BAY_RADIUS = 22.0
const TURNING_RADIUS = 22.0
const SPEEDS = [-45.0, 0.0, 45.0, 130.0]  # that each gear tends to
const PARKED_SPEED = 15.0
const SECONDS = 8.0

var car: Vector2
var bay: Vector2
var heading: float
var speed: float
var seconds: float
var steer := 0.0
var gear := int(Gear.BRAKE)
var reward := 0.0
var track := PackedVector2Array()


func _ready() -> void:
	restart()


func restart() -> void:
	bay = Vector2.from_angle(randf() * TAU) * SIDE * 0.28
	car = -bay.rotated(randf_range(-1, 1))
	heading = randf() * TAU
	speed = 0.0
	seconds = 0.0
	track.clear()


func observe() -> Dictionary:
	var way := (bay - car).rotated(-heading)
	var direction := way.normalized()
	return {"obs": [direction.x, direction.y, way.length() / SIDE, speed / SPEEDS[Gear.HIGH]]}


func act(action: Dictionary) -> void:
	steer = action["steer"][0]
	gear = int(action["gear"])  # JSON has only floats.
	track.append(car)


func drive(delta: float) -> void:
	if is_over():  # It waits here until the trainer has seen how the episode ended.
		return
	var distance := car.distance_to(bay)
	speed = move_toward(speed, SPEEDS[gear], 200.0 * delta)
	heading += steer * speed * delta / TURNING_RADIUS
	car += Vector2.from_angle(heading) * speed * delta
	car = car.clamp(Vector2.ONE * -0.43 * SIDE, Vector2.ONE * 0.43 * SIDE)
	seconds += delta
	reward += (distance - car.distance_to(bay)) / SIDE - 0.1 * delta
	if has_parked():
		reward += 1.0


func has_parked() -> bool:
	return car.distance_to(bay) < BAY_RADIUS and absf(speed) < PARKED_SPEED


func is_over() -> bool:
	return has_parked() or seconds >= SECONDS


func _draw() -> void:
	draw_rect(Rect2(Vector2.ONE * (3 - SIDE / 2), Vector2.ONE * (SIDE - 6)), Color("e9edf2"))
	draw_circle(bay, BAY_RADIUS, Color("a5dbb0"))
	for point in track:
		draw_circle(point, 1.8, Color("8793a3"))
	draw_string(ThemeDB.fallback_font, Vector2(-90, 89), Gear.keys()[gear].to_lower(), 0, -1, 15, Color("3a4554"))
	draw_set_transform(car, heading)
	draw_rect(Rect2(-12, -7, 24, 14), Color("d9541e"))
	draw_rect(Rect2(2, -5, 5, 10), Color.WHITE)
